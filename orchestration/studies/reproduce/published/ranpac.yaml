# Figures as published by McDonnell et al. (NeurIPS 2023), in percent: the final accuracy of one run.
metrics: [task_mean_accuracy, forgetting]
seeds: 1
rows:  # a method and its overrides
  frozen: frozen readout.copies=0 images.normalize=none data.class_order=pilot  # Perennial's own, on the same pixels
  class means: ranpac-means
  ridge: ranpac-ridge
  RanPAC without adapters: ranpac-no-adapters
  RanPAC without a random layer: ranpac method.width=0
  RanPAC: ranpac
items:
  untrained:
    title: "RanPAC: the rows that need no training"
    benchmarks: [cifar100-10]
    rows:
      frozen: []  # first, since its pass also caches the features that the others read
      class means: [83.4]
      ridge: [87.0]
      RanPAC without adapters: [89.0]
  adapters:
    title: "RanPAC: the rows that train adapters"
    benchmarks: [cifar100-10]
    rows:
      RanPAC without a random layer: [90.6]
      RanPAC: [92.2]
