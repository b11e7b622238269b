description: "Graft, Perennial's own method: a protected low-rank update, merged after each task"
published: []
settings:  # chosen on the laptop benchmark's validation images
  method: {name: graft}
  classifier: gaussian
  gaussian: {cosine: true, shrinkage: 0.1}
  train: {lr: 6e-4, lr_schedule: cosine-annealing, lr_interval: step, warmup_epochs: 0.25, drop_patches: 0.25}
requires:  # fewer epochs than any benchmark allows
  train: {epochs: 2, lr_drops: []}
paper:
  inferred:  # untried at this scale
    train: {batch_size: 64}
