description: "SD-LoRA: a LoRA per task, with old directions fixed and their sizes learned (Wu et al., ICLR 2025)"
title: SD-LoRA
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: sd-lora}
  train: {optimizer: sgd, lr: 0.008}
paper:
  data: {class_order: pilot}
  images: {crop_area: 0.05, resize: short-side, centre_share: 0.875, normalize: none}
  backbone: {name: vit_base_patch16_224.augreg2_in21k_ft_in1k}
benchmarks:
  imagenet-r:
    data: {class_order_seed: 1995}
    train: {lr: 0.01, epochs: 20}
  domainnet:
    inferred:  # from ImageNet-R
      train: {lr: 0.01, epochs: 20}
  core50:
    inferred:  # from CIFAR-100, with EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  cifar100-laptop: {train: {lr_drops: []}}
  digits: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
  custom: {train: {lr_drops: []}, gaussian: {follow_drift: true}}
