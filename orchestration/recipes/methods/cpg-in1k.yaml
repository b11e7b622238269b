description: VPT-CPG on ViT-B/16 trained with labels on ImageNet-1k
title: VPT-CPG (ImageNet-1k)
extends: cpg
published: [cifar100-10, imagenet-r-10]  # presumably: the paper shows it in a figure only
requires:
  inferred:  # the paper names the pre-training, but no checkpoint
    backbone: {name: vit_base_patch16_224.augreg_in1k}
