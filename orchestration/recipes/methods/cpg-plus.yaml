description: CPG with a drift-following Gaussian classifier, a higher learning rate and dropped patches
title: CPG+
extends: cpg
published: []
settings:  # chosen on the laptop benchmark's validation images
  classifier: gaussian
  gaussian: {shrinkage: 0.1, follow_drift: true}
  train: {lr: 0.03, drop_patches: 0.4}
paper:
  inferred:  # untried at this scale. With smaller batches and the higher learning rate, the weights can move about as far as in CPG
    train: {epochs: 10, batch_size: 128}
benchmarks:
  core50:
    inferred:  # for this much larger set
      train: {epochs: 2}
  digits:
    gaussian: {shrinkage: 0.01}
