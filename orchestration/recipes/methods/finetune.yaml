description: "Sequential fine-tuning: the whole backbone trains, with a head per task"
title: Fine-tuning
extends: evoprompt-paper  # which reports it as FT-seq
published: [cifar100-5, cifar100-10, cifar100-20, imagenet-r-5, imagenet-r-10, imagenet-r-20]
settings:
  method: {name: finetune}
  train: {lr: 5e-6}
benchmarks:
  digits: {gaussian: {follow_drift: true}}
  custom: {gaussian: {follow_drift: true}}
