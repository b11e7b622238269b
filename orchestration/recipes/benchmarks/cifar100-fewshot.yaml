description: CIFAR-100 as 60 base classes and 8 sessions of 5 classes with 5 images each, on ViT-B/16 at 224 pixels
extends: cifar100-10
papers: true
settings:
  data: {tasks: 9, first_task: 60, shots: 5}
  train: {first_epochs: 20}
requires:
  data: {class_order: sorted}
