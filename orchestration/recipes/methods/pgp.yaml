description: "PGP: DualPrompt with gradients projected away from old tasks' queries (Qiao et al., ICLR 2024)"
title: DualPrompt-PGP
published: [cifar100-10, cifar100-20, imagenet-r-10]
settings:
  method: {name: pgp, start: wide, directions: official}
  train: {lr: 0.00375, clip_norm: 1}  # DualPrompt's, at a batch of 32
paper:
  data: {class_order: sorted}
  images: {crop_area: 0.05, resize: short-side, centre_share: 0.875, normalize: none}
  backbone: {name: vit_base_patch16_224.orig_in21k}
  train: {lr: 0.0028125, batch_size: 24}
benchmarks:
  # A short task cannot move keys far from a wide start. On DINOv2-S, one direction has over 95% of the queries' energy.
  cifar100-laptop: {method: {start: small, directions: queries, energy: 0.999}}
  digits: {method: {start: small, directions: queries, energy: 0.999}}
  custom: {method: {start: small, directions: queries, energy: 0.999}}
  imagenet-r:
    method: {expert_length: 20}
    train: {lr: 0.00046875}
  domainnet:
    inferred:  # from ImageNet-R
      method: {expert_length: 20}
      train: {lr: 0.00046875}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
