description: CUB-200-2011 as 100 base classes and 10 sessions of 10 classes with 5 images each, on ViT-B/16 at 224 pixels
extends: cub200-10
papers: true
settings:
  data: {tasks: 11, first_task: 100, shots: 5}
  train: {first_epochs: 20}
requires:
  data: {class_order: sorted}
