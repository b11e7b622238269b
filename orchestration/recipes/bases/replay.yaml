description: What the replay methods share. Their papers train ResNets from scratch, so nothing here follows one.
published: []
settings:
  inferred:  # chosen on validation images, on DINOv2-S
    method: {backbone_lr_scale: 0.003}
    train: {optimizer: adam, lr: 0.002}
benchmarks:
  digits: {classifier: own}
  custom: {classifier: own}
