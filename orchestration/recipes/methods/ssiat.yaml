description: "SSIAT: adapters that keep training, with shifted class means (Tan et al., CVPR 2024)"
title: SSIAT
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: ssiat}
  train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4, lr_schedule: cosine-annealing}
paper:
  data: {class_order: pilot}
  images: {crop_area: 0.05, resize: short-side, centre_share: 0.875, normalize: none}
  train: {batch_size: 48}
benchmarks:
  imagenet-r:
    train: {epochs: 20}
  domainnet:
    inferred:  # from ImageNet-R
      train: {epochs: 20}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {train: {lr_drops: []}, classifier: own}
  grocery: &suite {train: {lr: 0.0033}}  # chosen on validation images
  gtsrb: *suite
  omniglot: *suite
  custom: {train: {lr_drops: []}, classifier: own}
