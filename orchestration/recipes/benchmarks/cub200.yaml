description: CUB-200-2011's 200 birds, with the official split, on ViT-B/16 at 224 pixels; a 1.2 GB download
papers: true
tasks: [10, 20]
settings:
  data: {source: cub200, split: cub200-official}
  images: {augment: [crop, flip], resize: short-side, centre_share: 0.875}
  backbone: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
  train: {epochs: 20, batch_size: 128}
requires:
  data: {class_order: pilot}
