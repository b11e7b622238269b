description: CORe50's 50 objects in 8 training sessions, tested on 3 unseen ones, on ViT-B/16 at 224 pixels
papers: true
settings:
  data: {source: core50, split: core50, scenario: domains, tasks: 8, test_domains: [s3, s7, s10], class_order: sorted}
  images: {augment: [crop, flip], resize: short-side, centre_share: 0.875}
  backbone: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
  train: {epochs: 5, batch_size: 128}
