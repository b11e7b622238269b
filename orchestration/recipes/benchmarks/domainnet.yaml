description: 200 of DomainNet's classes over all six domains, with CPG's split, on ViT-B/16 at 224 pixels; an 18.4 GB download
papers: true
tasks: [10, 50, 100]
settings:
  data: {source: domainnet, split: domainnet-cpg}
  images: {augment: [crop, flip], resize: short-side, centre_share: 0.875}
  backbone: {name: vit_base_patch16_224.augreg_in21k, image_size: 224}
  train: {epochs: 50, batch_size: 128}
