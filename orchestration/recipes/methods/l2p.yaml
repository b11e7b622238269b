description: "L2P: each image takes prompts from a shared pool (Wang et al., CVPR 2022)"
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: l2p}
  train: {lr: 0.00375, clip_norm: 1}  # the authors' 0.03 × batch / 256, at a batch of 32
paper:
  images: {augment: [crop, flip], resize: stretch, centre_share: 0.875, normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k}
  train: {lr: 0.015, batch_size: 128, epochs: 5}
benchmarks:
  imagenet-r:
    inferred:  # from PILOT's reimplementation, as the authors released no settings
      method: {length: 5, top_k: 5, pull: 0.1, start: wide}
      backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
      train: {lr: 0.001875, batch_size: 32, epochs: 10, clip_norm: null}
  domainnet:
    inferred:  # from CIFAR-100
      train: {epochs: 5}
  core50:
    inferred:  # from CIFAR-100
      train: {epochs: 5}
