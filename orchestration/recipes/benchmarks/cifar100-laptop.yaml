description: Half of CIFAR-100's classes in 5 tasks, 100 images a class, on DINOv2-S at 56 pixels
settings:
  data: {source: cifar100, tasks: 5, classes: 50, train_per_class: 100, test_per_class: 50}
  images: {augment: [flip]}
  backbone: {name: facebook/dinov2-small, image_size: 56}
  train: {epochs: 4, batch_size: 32, lr_drops: [0.75]}
