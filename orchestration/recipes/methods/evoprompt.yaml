description: "EvoPrompt: a feed-forward prompt memory, fused after each task (Kurniawan et al., AAAI 2024)"
published: [cifar100-5, cifar100-10, cifar100-20, imagenet-r-5, imagenet-r-10, imagenet-r-20, core50]
settings:
  method: {name: evoprompt}
  train: {lr: 0.005, clip_norm: 1}  # the released program's rate; the paper prints 0.05
paper:
  seed: 1
  data: {class_order: sorted}
  images: {augment: [crop, flip, jitter, greyscale], normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  train: {batch_size: 64, precision: float32}
benchmarks:
  digits:  # every fusion moves old features, and without this the Gaussian classifier is near chance on them
    gaussian: {follow_drift: true}
  # On DINOv2-S, the released rate first drives the loss above chance, and the first task is then forgotten.
  cifar100-laptop: {train: {lr: 0.001}}
  custom: {train: {lr: 0.001}}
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
