description: "EvoPrompt: a feed-forward prompt memory, fused after each task (Kurniawan et al., AAAI 2024)"
published: [cifar100-5, cifar100-10, cifar100-20, imagenet-r-5, imagenet-r-10, imagenet-r-20, core50]
settings:
  method: {name: evoprompt}
  train: {lr: 0.005, clip_norm: 1}  # the released program's learning rate; the paper prints 0.05
paper:
  seed: 1
  data: {class_order: sorted}
  images: {augment: [crop, flip, jitter, greyscale], normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  train: {batch_size: 64, precision: float32, tf32: true}
benchmarks:
  # For short tasks, chosen on validation images. On the first two, 60 added tokens would drown an image's 4 or 16.
  cifar100-laptop:
    method: {length: 1, temperature: 16, memory_lr_scale: 0.2}
    train: {lr: 0.015}
  # These two use the Gaussian classifier, and every fusion moves the features that its old sums came from.
  digits:
    method: {length: 1, lambda_base: 0.1, attribution_strength: 0.1}
    gaussian: {follow_drift: true}
  custom:
    method: {lambda_base: 0.1, attribution_strength: 0.1}
    gaussian: {follow_drift: true}
  cifar100:
    train: {epochs: 20}
  imagenet-r:
    data: {split: imagenet-r-evoprompt}
    train: {epochs: 50}
  domainnet:
    inferred:  # from ImageNet-R
      train: {epochs: 50}
  core50:
    images: {normalize: imagenet}
    train: {epochs: 5}
