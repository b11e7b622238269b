description: Nearest class mean on the frozen backbone; nothing trains
extends: evoprompt  # whose paper reports it as NME-seq
settings:
  method: {name: nearest-mean}
benchmarks:
  # The classifier is all that this method is, and its features never drift.
  digits: {classifier: own, gaussian: {follow_drift: false}}
  custom: {classifier: own, gaussian: {follow_drift: false}}
