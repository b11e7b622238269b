description: CIFAR-100, with the official split, on ViT-B/16 at 224 pixels; a 169 MB download
papers: true
tasks: [5, 10, 20, 50]
settings:
  data: {source: cifar100}
  images: {augment: [crop, flip]}
  backbone: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
  train: {epochs: 20, batch_size: 128}
