description: "VPT-CPG: a mixture of prompt experts with null-space updates (Lu et al., AAAI 2025)"
title: VPT-CPG
published: [cifar100-10, cifar100-20, cifar100-50, imagenet-r-10, imagenet-r-50, imagenet-r-100, domainnet]
settings:
  method: {name: cpg, temperature: 28}
  train: {lr: 0.01, weight_decay: 5e-5}
paper:
  seed: 2024
  data: {class_order: shuffled}
  images: {augment: [autoaugment-imagenet, crop], autoaugment_interpolation: bilinear, resize: stretch, centre_share: 0.875, interpolation: bilinear}
  backbone: {name: vit_base_patch16_224.augreg_in21k}
  train: {epochs: 100, batch_size: 360, lr_drops: [0.4, 0.7]}  # the official code names 5 and 8 of 10, and acts one early
benchmarks:
  digits:  # chosen on validation images. Without noise, old images' routing flips, and the seed moves the result by 15 points
    method: {noise: true, temperature: 3, length: 8}
    gaussian: {shrinkage: 0.01}
  cifar100:
    images: {augment: [autoaugment-cifar10, crop], crop_interpolation: bicubic, centre_share: 1, interpolation: bicubic}
  imagenet-r:
    method: {temperature: 30}
  domainnet:
    method: {temperature: 30, top_k: 16}
  core50:
    inferred:  # from ImageNet-R, with EvoPrompt's epochs for this much larger set
      method: {temperature: 30}
      train: {epochs: 5}
