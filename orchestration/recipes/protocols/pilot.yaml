description: The checkpoint, pixels and class order of the PILOT toolbox
settings:
  data: {class_order: pilot}
  images: {augment: [crop, flip], crop_area: 0.05, resize: short-side, centre_share: 0.875, interpolation: bicubic, normalize: none}
  backbone: {name: vit_base_patch16_224.augreg_in21k_ft_in1k, image_size: 224}
