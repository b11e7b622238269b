description: "CLIP-CPG: CPG in CLIP's image tower, classifying by class names (Lu et al., AAAI 2025)"
title: CLIP-CPG
extends: cpg
published: [cifar100-10, cifar100-20, imagenet-r-10, domainnet-10]
settings:
  method: {name: clip-cpg, temperature: 1}
  train: {lr: 0.001}
paper:
  images: {resize: short-side, centre_share: 1, interpolation: bicubic}  # CLIP's own
  method: {projection_bias: true, refine_redraw: true, refine_nesterov: true}
  train: {epochs: 20, batch_size: 256}
  inferred:  # the authors use each data set's own templates; none given means open_clip's list for ImageNet
    method: {templates: []}
benchmarks:
  cifar100-laptop: {train: {lr: 0.003}}  # for short tasks, chosen on validation images
  core50:
    inferred:  # EvoPrompt's epochs for this much larger set
      train: {epochs: 5}
  # Class names make the tasks' scores comparable, so the Gaussian classifier is not needed.
  digits: {classifier: own}
  custom: {classifier: own}
requires:
  backbone: {name: "open_clip:ViT-B-16-quickgelu.openai"}
