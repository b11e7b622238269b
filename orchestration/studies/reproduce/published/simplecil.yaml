# The figure in the log that Zhou et al. (2023) published with their code, in percent: the final accuracy of one run.
metrics: [final_accuracy, forgetting]
seeds: 1
rows:
  SimpleCIL: simplecil
items:
  cifar100:
    title: "SimpleCIL: CIFAR-100 in 20 tasks"
    benchmarks: [cifar100-20]
    rows:
      SimpleCIL: [81.28]
