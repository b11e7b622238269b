description: "SimpleCIL: nearest class mean on the frozen backbone; nothing trains (Zhou et al., 2023)"
title: SimpleCIL
published: [cifar100-20]
settings:
  method: {name: nearest-mean}
paper:
  data: {class_order: pilot}
  images: {resize: short-side, centre_share: 0.875, normalize: none}
benchmarks:
  digits: {classifier: own}
  custom: {classifier: own}
