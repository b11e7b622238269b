description: Nearest class mean under the protocol of RanPAC's paper; nothing trains
title: Class means
extends: ranpac-paper  # which reports it as "NCM only"
settings:
  method: {name: nearest-mean}
