description: The frozen backbone with a head per task
published: [cifar100-5, cifar100-10, cifar100-20, imagenet-r-5, imagenet-r-10, imagenet-r-20]
settings:
  method: {name: linear-probe, temperature: 28}
  train: {lr: 0.01, weight_decay: 5e-5}
paper:  # EvoPrompt's LP-seq, whose released program also trains the final LayerNorm
  seed: 1
  data: {class_order: sorted}
  images: {augment: [crop, flip, jitter, greyscale], normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  method: {temperature: 1}
  train: {lr: 0.005, weight_decay: 0, clip_norm: 1, batch_size: 64, precision: float32, tf32: true}
benchmarks:
  cifar100-laptop: {train: {lr: 0.09}}  # chosen on validation images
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
