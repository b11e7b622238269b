description: Stanford Cars' 196 models, with the official split, on ViT-B/16 at 224 pixels; a 2.0 GB download
papers: true
tasks: [10]
settings:
  data: {source: stanford-cars, split: stanford-cars-official, first_task: 16}  # then 20 a task
  images: {augment: [crop, flip], resize: short-side, centre_share: 0.875}
  backbone: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
  train: {epochs: 20, batch_size: 128}
requires:
  data: {class_order: pilot}
