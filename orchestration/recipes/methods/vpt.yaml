description: "CPG's baseline: one prompt per block, with no projection"
extends: cpg
settings:
  method: {name: vpt}
