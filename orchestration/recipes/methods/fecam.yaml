description: "FeCAM: the Mahalanobis distance under each class's own covariance; nothing trains (Goswami et al., NeurIPS 2023)"
title: FeCAM
published: [cifar100-10]
settings:
  method: {name: fecam}
paper:
  data: {class_order: sorted}
  images: {interpolation: bilinear, normalize: none}
benchmarks:
  digits: {classifier: own}
  custom: {classifier: own}
  cifar100-fewshot: &few-images
    inferred:  # chosen on validation images, on DINOv2-S
      method: {shrinkage: 100}
  cub200-fewshot: *few-images
  cifar100-longtail: *few-images
