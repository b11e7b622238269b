description: "DualPrompt: a general prefix, and an expert prefix per task (Wang et al., ECCV 2022)"
title: DualPrompt
extends: l2p-paper
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: dualprompt}
  train: {lr: 0.00375, clip_norm: 1}  # the authors' 0.03 × batch / 256, at a batch of 32
paper:
  train: {epochs: 5}
  inferred:  # the authors give 24 images a device; this is one device, with the learning rate scaled to it
    train: {lr: 0.0028125, batch_size: 24}
benchmarks:
  imagenet-r:
    method: {expert_length: 20}
    train: {epochs: 50}
    inferred:  # 0.005 × 24 / 256
      train: {lr: 0.00046875}
  domainnet:
    inferred:  # from ImageNet-R
      method: {expert_length: 20}
      train: {lr: 0.00046875, epochs: 50}
  core50:
    inferred:  # from CIFAR-100
      train: {epochs: 5}
