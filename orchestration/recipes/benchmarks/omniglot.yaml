description: 60 of Omniglot's handwritten characters in 10 tasks, on DINOv2-S at 112 pixels
extends: custom
settings:
  frozen_baseline: false
  data: {source: omniglot, tasks: 10, classes: 60, train_per_class: 30, test_per_class: 15}
  backbone: {image_size: 112}
  train: {batch_size: 16}
