description: "RanPAC without adapters or a random layer: ridge regression on the frozen backbone; nothing trains"
title: Ridge regression
extends: ranpac-paper  # which reports it as "No RPs or Phase 1"
settings:
  method: {name: ranpac, adapters: false, width: 0}
