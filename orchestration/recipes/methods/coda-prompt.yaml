description: "CODA-Prompt: a weighted sum of prompt components (Smith et al., CVPR 2023)"
title: CODA-Prompt
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: coda-prompt}
  train: {lr: 0.001, lr_schedule: cosine}
paper:
  images: {augment: [crop, flip], resize: short-side, centre_share: 0.875, interpolation: bilinear, normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  train: {batch_size: 128, drop_last: true, lr_schedule: cosine-lagged}
benchmarks:
  cifar100:
    images: {centre_share: 1}
    train: {epochs: 20}
  imagenet-r:
    train: {epochs: 50}
  domainnet:
    inferred:  # from ImageNet-R
      train: {epochs: 50}
  core50:
    inferred:  # EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  # The cosine already lowers the learning rate.
  digits: {train: {lr_drops: []}}
  cifar100-laptop: {train: {lr: 0.009, lr_drops: []}}  # chosen on validation images
  custom: {train: {lr_drops: []}}
