description: What EvoPrompt's paper does for the method and for its baselines alike
published: [cifar100-5, cifar100-10, cifar100-20, imagenet-r-5, imagenet-r-10, imagenet-r-20, core50]
settings:
  train: {lr: 0.005, clip_norm: 1}  # the official code's learning rate; the paper prints 0.05
paper:
  seed: 1
  data: {class_order: sorted}
  images: {augment: [crop, flip, jitter, greyscale], normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  train: {batch_size: 64, precision: float32, tf32: true}
benchmarks:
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
