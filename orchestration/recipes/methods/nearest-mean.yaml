description: Nearest class mean on the frozen backbone; nothing trains
extends: evoprompt  # whose paper reports it as NME-seq
settings:
  method: {name: nearest-mean}
benchmarks:
  cifar100-laptop: {method: {temperature: 0.05}, train: {lr: 0.005}}  # not EvoPrompt's values for short tasks
  # The classifier is all that this method is, and its features never drift.
  digits: {classifier: own, gaussian: {follow_drift: false}}
  custom: {classifier: own, gaussian: {follow_drift: false}}
