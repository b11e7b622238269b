description: "RanPAC without adapters: ridge regression on a random layer over the frozen backbone; nothing trains"
title: RanPAC without adapters
extends: ranpac-paper  # which reports it as "No Phase 1"
settings:
  method: {name: ranpac, adapters: false}
benchmarks:
  digits: {method: {width: 2000}}
