description: "ESN: a classifier per task, anchored at one energy (Wang et al., AAAI 2023)"
title: ESN
published: [cifar100-10, domainnet-10, core50]
settings:
  method: {name: esn}
  train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4, lr_schedule: cosine-annealing}
paper:
  data: {class_order: sorted}
  images: {resize: short-side, centre_share: 0.875, interpolation: bilinear, normalize: imagenet}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  train: {epochs: 30}
benchmarks:
  cifar100:
    images: {augment: [resize, brightness, crop, flip]}
  imagenet-r:
    inferred:  # from CIFAR-100
      train: {epochs: 30}
  domainnet:
    train: {epochs: 10}
  core50:
    train: {epochs: 10}
  # On DINOv2-S, the published SGD learns nothing in a short task, and long prompts drown a small image's few tokens.
  cifar100-laptop: {method: {length: 2}, train: {optimizer: adam, lr: 0.001, weight_decay: 0, lr_drops: []}}
  digits: {method: {length: 2}, train: {optimizer: adam, lr: 0.001, weight_decay: 0, lr_drops: []}, classifier: own}
  custom: {train: {optimizer: adam, lr: 0.001, weight_decay: 0, lr_drops: []}, classifier: own}
