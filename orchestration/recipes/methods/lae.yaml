description: "LAE: live adapters and their moving average predict together (Gao et al., ICCV 2023)"
title: LAE
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: lae}
  train: {lr: 0.0028125}
paper:
  method: {keep_moments: true}
  data: {class_order: sorted}
  images: {resize: short-side, centre_share: 0.875, interpolation: bilinear, normalize: none}
  backbone: {name: vit_base_patch16_224.orig_in21k}
  train: {batch_size: 24, drop_last: true}
benchmarks:
  cifar100:
    train: {epochs: 5}
  imagenet-r:
    train: {lr: 0.00046875}
  domainnet:
    inferred:  # from ImageNet-R
      train: {lr: 0.00046875}
  core50:
    inferred:  # from CIFAR-100
      train: {epochs: 5}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
  custom: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
