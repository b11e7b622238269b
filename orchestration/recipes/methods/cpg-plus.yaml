description: CPG with a drift-following Gaussian classifier, a higher rate and dropped patches
extends: cpg
published: []
settings:  # chosen on the laptop benchmark's validation images
  classifier: gaussian
  gaussian: {shrinkage: 0.1, follow_drift: true}
  train: {lr: 0.03, drop_patches: 0.4}
paper:
  inferred:  # untried at this scale. A tenth of the passes in smaller batches keeps the sum of the rates about the same
    train: {epochs: 10, batch_size: 128}
