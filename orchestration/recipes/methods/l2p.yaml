description: "L2P: each image takes prompts from a shared pool (Wang et al., CVPR 2022)"
title: L2P
extends: l2p-paper
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: l2p}
  train: {clip_norm: 1}
paper:
  method: {batch_vote: true}
  train: {lr: 0.015, batch_size: 128, epochs: 5}  # the authors' learning rate is 0.03 × batch / 256
benchmarks:
  # DINOv2 puts little of the image into added tokens, whose outputs L2P's head reads, and the released settings learn
  # almost nothing there. These were chosen on the laptop benchmark's validation images.
  cifar100-laptop: {method: {start: wide}, train: {lr: 0.03}}
  digits: {method: {start: wide}, train: {lr: 0.03}, gaussian: {follow_drift: true}}
  custom: {method: {start: wide}, train: {lr: 0.03}, gaussian: {follow_drift: true}}
  imagenet-r:
    inferred:  # from PILOT's reimplementation, as the authors released no settings
      method: {length: 5, top_k: 5, pull: 0.1, start: wide}
      train: {lr: 0.001875, batch_size: 32, epochs: 10, clip_norm: null}
  domainnet:
    inferred:  # from CIFAR-100
      train: {epochs: 5}
  core50:
    inferred:  # from CIFAR-100. The authors fine-tune the whole backbone here
      train: {epochs: 5}
