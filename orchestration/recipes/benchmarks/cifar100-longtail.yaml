description: CIFAR-100 in 10 tasks, with 500 training images of its first class and 5 of its last, on ViT-B/16 at 224 pixels
extends: cifar100-10
papers: true
settings:
  data: {tasks: 10, long_tail: 0.01}
