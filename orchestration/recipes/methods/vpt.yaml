description: "CPG's baseline: one prompt per block, with no projection"
settings:
  method: {name: vpt, temperature: 28}
  train: {lr: 0.01, weight_decay: 5e-5}
