description: VPT-CPG on ViT-B/16 trained by MIIL on ImageNet-21k-P
title: VPT-CPG (MIIL)
extends: cpg
published: [cifar100-10, imagenet-r-10]  # presumably: the paper shows it in a figure only
requires:
  inferred:  # the paper names the pre-training, but no checkpoint
    backbone: {name: vit_base_patch16_224_miil.in21k}
