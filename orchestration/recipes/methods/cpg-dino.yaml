description: VPT-CPG on ViT-B/16 trained by DINO on ImageNet-1k
title: VPT-CPG (DINO)
extends: cpg
published: [cifar100-10, imagenet-r-10]  # presumably: the paper shows it in a figure only
requires:
  inferred:  # the paper names the pre-training, but no checkpoint
    backbone: {name: vit_base_patch16_224.dino}
