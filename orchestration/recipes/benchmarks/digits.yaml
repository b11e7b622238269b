description: Handwritten digits in 5 tasks, on DINOv2-S at 28 pixels; no data to download
settings:
  # Heads that were trained on two classes each cannot be compared with one another.
  classifier: gaussian
  data: {source: digits, tasks: 5, train_per_class: 64}
  images: {augment: []}
  backbone: {name: facebook/dinov2-small, image_size: 28}
  train: {epochs: 4, batch_size: 32, lr_drops: [0.75], precision: float32}  # the same on every processor
