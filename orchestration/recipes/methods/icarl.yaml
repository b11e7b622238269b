description: "iCaRL: replay with distillation, and the kept images' class means (Rebuffi et al., CVPR 2017)"
title: iCaRL
extends: replay
settings:
  method: {name: icarl}
