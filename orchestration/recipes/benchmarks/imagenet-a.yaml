description: ImageNet-A's 200 classes, with a fifth of each drawn for testing, on ViT-B/16 at 224 pixels; a 0.7 GB download
papers: true
tasks: [10, 20]
settings:
  data: {source: imagenet-a, split: imagenet-a-drawn}
  images: {augment: [crop, flip], resize: short-side, centre_share: 0.875}
  backbone: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
  train: {epochs: 20, batch_size: 128}
requires:
  data: {class_order: pilot}
