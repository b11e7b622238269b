description: "EvoPrompt: a feed-forward prompt memory, fused after each task (Kurniawan et al., AAAI 2024)"
title: EvoPrompt
extends: evoprompt-paper
settings:
  method: {name: evoprompt}
benchmarks:
  # For short tasks, chosen on validation images. On the first two, 60 added tokens would drown an image's 4 or 16.
  cifar100-laptop: &short
    method: {length: 1, temperature: 4, memory_lr_scale: 0.05}
    train: {lr: 0.015}
  grocery: *short
  gtsrb: *short
  omniglot: *short
  # These two use the Gaussian classifier, and every fusion moves the features that its old sums came from.
  digits:
    method: {length: 1, lambda_base: 0.1, attribution_strength: 0.1}
    gaussian: {follow_drift: true}
  custom:
    method: {lambda_base: 0.1, attribution_strength: 0.1}
    gaussian: {follow_drift: true}
