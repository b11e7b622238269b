description: "ConvPrompt: kernels per task turn shared matrices into prefixes (Roy et al., CVPR 2024)"
title: ConvPrompt
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: convprompt}
  train: {lr: 0.0025, lr_schedule: cosine-annealing}
paper:
  data: {class_order: sorted}
  images: {crop_area: 0.05, resize: short-side, centre_share: 0.875, normalize: none}
  train: {epochs: 10}
benchmarks:
  cifar100:
    train: {clip_norm: 1}
  domainnet:
    inferred:  # from ImageNet-R
      train: {epochs: 10}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5, clip_norm: 1}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
  custom: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
