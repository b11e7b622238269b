description: What RanPAC's paper does for the method and for its ablations alike
published: [cifar100-10, imagenet-r-10, core50]
paper:
  data: {class_order: pilot}
  images: {crop_area: 0.05, normalize: none}
benchmarks:
  imagenet-r:
    backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  core50:
    backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k}
  digits: {classifier: own}
  custom: {classifier: own}
