description: "CPrompt: prompts and heads per task, trained to be consistent (Gao et al., CVPR 2024)"
title: CPrompt
published: [cifar100-10, imagenet-r-10, domainnet-10]
settings:
  method: {name: cprompt}
  train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4, lr_schedule: cosine-annealing}
paper:
  data: {class_order: pilot}
  images: {resize: short-side, centre_share: 0.875, interpolation: bilinear, normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  train: {batch_size: 16, epochs: 10}
benchmarks:
  cifar100:
    images: {augment: [resize, brightness, crop, flip], normalize: imagenet}
    train: {epochs: 18}
  imagenet-r:
    method: {smoothing: 1.15, margin: 0.1}
  domainnet:
    method: {smoothing: 1.02, margin: 0.05}
    train: {epochs: 15}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  # On DINOv2-S, the published SGD learns nothing in a short task, and long prompts drown a small image's few tokens.
  cifar100-laptop: {method: {length: 1}, train: {optimizer: adam, lr: 0.005, weight_decay: 0, lr_drops: []}}
  digits: {method: {length: 1}, train: {optimizer: adam, lr: 0.005, weight_decay: 0, lr_drops: []}}
  custom: {train: {optimizer: adam, lr: 0.005, weight_decay: 0, lr_drops: []}}
