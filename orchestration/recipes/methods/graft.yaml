description: "Graft, Perennial's own method: `frozen`, after a low-rank update that the first task merges into the backbone"
extends: frozen
settings:  # chosen on validation images
  method: {name: graft, train_later_tasks: false, first_steps: 64, min_images: 8, held_out: 0, shift: 0, ramp: 0}
  train: {lr: 6e-4, lr_schedule: cosine-annealing, lr_interval: step, warmup_epochs: 0.25, drop_patches: 0.25}
requires:  # the same short training on every benchmark
  images: {augment: [affine]}
  train: {epochs: 2, first_epochs: null, batch_size: 16, lr_drops: []}
