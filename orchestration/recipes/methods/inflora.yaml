description: "InfLoRA: a LoRA per task, in directions that old tasks do not use (Liang and Li, CVPR 2024)"
title: InfLoRA
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: inflora}
  train: {lr: 5e-4, lr_schedule: cosine-lagged}
paper:
  data: {class_order: sorted}
  images: {interpolation: bilinear, normalize: none}
benchmarks:
  imagenet-r:
    method: {energy: 0.98}
  domainnet:
    inferred:  # from ImageNet-R
      method: {energy: 0.98}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
  custom: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
