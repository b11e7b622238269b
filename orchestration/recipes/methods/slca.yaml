description: "SLCA: slow fine-tuning, then classifier alignment (Zhang et al., ICCV 2023)"
title: SLCA
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: slca}
  train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4}
paper:
  data: {class_order: pilot}
  images: {crop_interpolation: bicubic, resize: short-side, centre_share: 0.875, normalize: imagenet}
  train: {lr_drops: [0.8]}
benchmarks:
  cifar100:
    images: {augment: [crop, flip, brightness], normalize: cifar100}
    train: {lr_drops: [0.9]}
  domainnet:
    inferred:  # from ImageNet-R
      train: {epochs: 50}
  core50:
    inferred:  # from ImageNet-R, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  # SGD wrecks DINOv2's features, even at a tenth of SLCA's backbone rate. These settings are not searched.
  cifar100-laptop:
    method: {backbone_lr_scale: 0.001, fresh_norm: false}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
  digits:
    method: {backbone_lr_scale: 0.001, fresh_norm: false}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
    classifier: own
  custom:
    method: {backbone_lr_scale: 0.001, fresh_norm: false}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
    classifier: own
