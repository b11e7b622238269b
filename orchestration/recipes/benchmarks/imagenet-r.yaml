description: ImageNet-R's 200 classes, with CPG's or EvoPrompt's split, on ViT-B/16 at 224 pixels; a 2.2 GB download
papers: true
tasks: [5, 10, 20, 50, 100]
settings:
  data: {source: imagenet-r, split: imagenet-r-cpg}
  images: {augment: [crop, flip], resize: short-side, centre_share: 0.875}
  backbone: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
  train: {epochs: 50, batch_size: 128}
