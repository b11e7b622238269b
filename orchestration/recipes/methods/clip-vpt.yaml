description: "CLIP-CPG's baseline: one prompt per block, with no null-space projection"
extends: clip-cpg
settings:
  method: {name: clip-vpt}
