description: "S-iPrompts: a prompt and a head per task, chosen by k-means (Wang et al., NeurIPS 2022)"
title: S-iPrompts
published: [core50]
settings:
  method: {name: s-iprompts}
  train: {optimizer: sgd, lr: 0.01, weight_decay: 2e-4, lr_schedule: cosine-annealing}
paper:
  images: {resize: short-side, centre_share: 0.875, interpolation: bilinear, normalize: imagenet}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  inferred:  # only S-liPrompts has released settings, for CORe50
    train: {epochs: 20, batch_size: 128}
benchmarks:
  # On DINOv2-S, the published SGD learns nothing in a short task, and long prompts drown a small image's few tokens.
  cifar100-laptop: {method: {length: 2}, train: {optimizer: adam, lr: 0.005, weight_decay: 0, lr_drops: []}}
  digits: {method: {length: 2}, train: {optimizer: adam, lr: 0.005, weight_decay: 0, lr_drops: []}, classifier: own}
  custom: {train: {optimizer: adam, lr: 0.005, weight_decay: 0, lr_drops: []}, classifier: own}
