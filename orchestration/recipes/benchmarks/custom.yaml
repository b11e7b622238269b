description: Your own images, named by data.source, on DINOv2-S at 224 pixels
settings:
  # Few classes a task are usual here, and heads trained on few classes cannot be compared with one another.
  classifier: gaussian
  calibration: {held_out: 0.1}
  frozen_baseline: true
  data: {source: "", tasks: auto}
  images: {augment: [affine]}
  backbone: {name: facebook/dinov2-small, image_size: 224}
  train: {epochs: 4, batch_size: 32, lr_drops: [0.75]}
