description: "LayUP: adapters for the first task, then ridge regression on six blocks' class tokens (Ahrens et al., TMLR 2024)"
title: LayUP
published: [cifar100-10]
settings:
  method: {name: layup}
  train: {optimizer: adamw, lr: 0.003, weight_decay: 5e-4, lr_schedule: cosine-annealing}
paper:
  images: {crop_area: 0.7, resize: short-side, centre_share: 1, interpolation: bilinear, normalize: none}
  train: {batch_size: 48}
benchmarks:
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {classifier: own, train: {lr_drops: []}}
  custom: {classifier: own, train: {lr_drops: []}}
