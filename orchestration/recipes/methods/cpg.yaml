description: "VPT-CPG: a mixture of prompt experts with null-space updates (Lu et al., AAAI 2025)"
settings:
  method: {name: cpg, temperature: 28}
  train: {lr: 0.01, weight_decay: 5e-5}
