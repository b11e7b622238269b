description: "LwF: fine-tuning that distils the old heads' answers (Li and Hoiem, ECCV 2016)"
title: LwF
published: [core50]  # as EvoPrompt's paper quotes it
settings:
  method: {name: lwf}
  inferred:  # SLCA's, since no settings for a ViT were found
    train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4}
benchmarks:
  # SGD wrecks DINOv2's features, even at a tenth of SLCA's backbone rate. These settings are not searched.
  cifar100-laptop:
    method: {backbone_lr_scale: 0.001}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
  digits:
    method: {backbone_lr_scale: 0.001}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
    gaussian: {follow_drift: true}
  custom:
    method: {backbone_lr_scale: 0.001}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
    gaussian: {follow_drift: true}
