description: "CPG's baseline: one prompt per block, with no projection"
title: VPT
extends: cpg
settings:
  method: {name: vpt}
