description: "EASE: adapters per task, and prototypes under all of them (Zhou et al., CVPR 2024)"
title: EASE
published: [cifar100-20, imagenet-r-10]
settings:
  method: {name: ease}
  train: {optimizer: sgd, lr: 0.025, weight_decay: 5e-4, lr_schedule: cosine-annealing}
paper:
  data: {class_order: pilot}
  images: {crop_area: 0.05, resize: short-side, centre_share: 0.875, normalize: none}
  train: {batch_size: 48}
benchmarks:
  imagenet-r:
    train: {lr: 0.05, weight_decay: 0.005, batch_size: 16, epochs: 20}
  domainnet:
    inferred:  # from ImageNet-R
      train: {lr: 0.05, weight_decay: 0.005, batch_size: 16, epochs: 20}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {train: {lr_drops: []}, classifier: own}
  custom: {train: {lr_drops: []}, classifier: own}
