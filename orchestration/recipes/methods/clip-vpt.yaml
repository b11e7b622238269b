description: "CLIP-CPG's baseline: one prompt per block, with no null-space projection"
title: CLIP-VPT
extends: clip-cpg
settings:
  method: {name: clip-vpt}
