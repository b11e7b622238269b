description: "After HSICBO: layers on frozen features, trained by HSIC in unused directions (Li et al., AAAI 2024)"
title: After HSICBO
published: [imagenet-r-10]
settings:
  method: {name: hsicbo}
  inferred:  # no code and no settings were found
    train: {lr: 0.001}
benchmarks:
  cifar100-laptop: {train: {lr: 0.003}}  # chosen on validation images
  digits: {classifier: own}
  custom: {classifier: own}
