description: "LGCL: DualPrompt guided by CLIP's features of the class names (Khan et al., ICCV 2023)"
title: LGCL
published: [cifar100-10, imagenet-r-10]
settings:
  method: {name: lgcl, start: wide}
  train: {lr: 0.00375, clip_norm: 1}  # DualPrompt's, at a batch of 32
paper:
  data: {class_order: sorted}
  images: {crop_area: 0.05, resize: short-side, centre_share: 0.875, normalize: none}
  backbone: {name: vit_base_patch16_224.orig_in21k}
  train: {lr: 0.0028125, batch_size: 24, epochs: 5}
benchmarks:
  # A short task cannot move keys far from a wide start. The text model is a third of the authors' ViT-L/14.
  cifar100-laptop: {method: {start: small, text_model: "open_clip:ViT-B-16-quickgelu.openai"}}
  digits: {method: {start: small, text_model: "open_clip:ViT-B-16-quickgelu.openai"}}
  custom: {method: {start: small}}
  imagenet-r:
    method: {task_guidance: 0.3, class_guidance: 0.7}
    train: {lr: 0.00046875, epochs: 50}
  domainnet:
    inferred:  # from ImageNet-R
      method: {task_guidance: 0.3, class_guidance: 0.7}
      train: {lr: 0.00046875, epochs: 50}
  core50:
    inferred:  # from CIFAR-100
      train: {epochs: 5}
