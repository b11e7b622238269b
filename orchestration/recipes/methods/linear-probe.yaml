description: The frozen backbone with a head per task
title: Linear probe
extends: evoprompt-paper  # which reports it as LP-seq. Its official code also trains the final LayerNorm
published: [cifar100-5, cifar100-10, cifar100-20, imagenet-r-5, imagenet-r-10, imagenet-r-20]
settings:
  method: {name: linear-probe, temperature: 28}
  train: {lr: 0.01, weight_decay: 5e-5, clip_norm: null}
paper:
  method: {temperature: 1}
  train: {lr: 0.005, weight_decay: 0, clip_norm: 1}
benchmarks:
  cifar100-laptop: {train: {lr: 0.09}}  # chosen on validation images
