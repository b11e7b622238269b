description: CIFAR-100 as Si-Blurry's online stream, tested every 1,000 images, on ViT-B/16 at 224 pixels
extends: cifar100-10
papers: true
settings:
  data: {scenario: stream, tasks: auto}
requires:
  data: {class_order: shuffled}
  train: {batch_size: 64}
