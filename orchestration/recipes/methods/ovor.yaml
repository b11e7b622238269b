description: "OVOR: one prefix, and heads that reject made-up outliers (Huang et al., ICLR 2024)"
title: OVOR
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: ovor}
  train: {lr: 0.001, lr_schedule: cosine-lagged}
paper:
  images: {resize: short-side, centre_share: 0.875, interpolation: bilinear, normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
benchmarks:
  cifar100:
    images: {centre_share: 1}
  domainnet:
    inferred:  # from ImageNet-R
      train: {epochs: 50}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  cifar100-laptop: {train: {lr: 0.009, lr_drops: []}}  # chosen on validation images
  digits: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
  custom: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
