description: "C-LN: LayerNorms per task, selected by a key (De Min et al., ICCV Workshops 2023)"
title: C-LN
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: c-ln}
  train: {lr: 0.0025}
paper:
  images: {crop_area: 0.05, resize: short-side, centre_share: 0.875, normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  train: {epochs: 5}
benchmarks:
  imagenet-r:
    method: {head_lr_scale: 0.2}
    train: {lr: 0.005}
  domainnet:
    inferred:  # from ImageNet-R
      method: {head_lr_scale: 0.2}
      train: {lr: 0.005}
  core50:
    inferred:  # from CIFAR-100
      train: {epochs: 5}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {train: {lr_drops: []}}
  custom: {train: {lr_drops: []}}
