description: "RanPAC: adapters for the first task, then ridge regression on a random layer (McDonnell et al., NeurIPS 2023)"
title: RanPAC
extends: ranpac-paper
settings:
  method: {name: ranpac}
  train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4, lr_schedule: cosine-annealing}
paper:
  train: {batch_size: 48}
benchmarks:
  imagenet-r:
    inferred:  # PILOT's, since the authors tune scales and shifts here, and no adapters
      train: {lr: 0.05, weight_decay: 0.005, batch_size: 16, epochs: 10}
  domainnet:
    inferred:  # from CIFAR-100
      train: {epochs: 20}
  core50:
    train: {epochs: 20}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {method: {width: 2000}, train: {lr_drops: []}}
  grocery: &suite {train: {lr: 0.0033}}  # chosen on validation images
  gtsrb: *suite
  omniglot: *suite
  custom: {train: {lr_drops: []}}
