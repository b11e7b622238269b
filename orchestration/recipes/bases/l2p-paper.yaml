description: The protocol of the official code that L2P and DualPrompt share
paper:
  data: {class_order: sorted}
  images: {augment: [resize, crop, flip], crop_area: 0.05, resize: stretch, centre_share: 0.875, interpolation: bilinear, normalize: none}
  backbone: {name: vit_base_patch16_224.orig_in21k}
  train: {drop_last: true}
