description: Nearest class mean on the frozen backbone; nothing trains
title: Nearest mean
extends: evoprompt-paper  # which reports it as NME-seq
settings:
  method: {name: nearest-mean}
benchmarks:
  # The classifier is all that this method is.
  digits: {classifier: own}
  custom: {classifier: own}
