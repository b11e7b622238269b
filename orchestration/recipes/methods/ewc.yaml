description: "EWC: fine-tuning with a penalty on weights that mattered (Kirkpatrick et al., PNAS 2017)"
title: EWC
published: [core50]  # as EvoPrompt's paper quotes it
settings:
  method: {name: ewc}
  inferred:  # SLCA's, since no settings for a ViT were found
    train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4}
benchmarks:
  # SGD wrecks DINOv2's features, even at a tenth of SLCA's backbone rate. The rates are not searched.
  cifar100-laptop:  # on validation images, this strength forgets less than 1,000 at the same accuracy
    method: {backbone_lr_scale: 0.001, strength: 1e6, fisher_images: 200}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
  digits:
    method: {backbone_lr_scale: 0.001}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
    gaussian: {follow_drift: true}
  custom:
    method: {backbone_lr_scale: 0.001}
    train: {optimizer: adam, lr: 0.002, weight_decay: 0}
    gaussian: {follow_drift: true}
