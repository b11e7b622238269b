# Figures as published by Kurniawan et al. (AAAI 2024), in percent: accuracy / forgetting, for each benchmark in turn.
metrics: [task_mean_accuracy, signed_forgetting]
other_forgetting: all  # the rows whose published forgetting follows another formula
rows:  # a method and its overrides. A row that is not here is shown as published only
  FT-seq: finetune
  LP-seq: linear-probe
  NME-seq: nearest-mean
  EWC: ewc
  LwF: lwf
  L2P: l2p
  DualPrompt: dualprompt
  ESN: esn
  S-iPrompts: s-iprompts
  S-liPrompts: s-liprompts
  CODA-P-S: coda-prompt-s
  CODA-P: coda-prompt
  EvoPrompt-S: evoprompt-s
  EvoPrompt: evoprompt
  Upper bound: finetune data.tasks=1  # inferred: the paper quotes this figure from other work
  prompt memory: evoprompt method.fusion=false method.cci=false
  + fusion: evoprompt method.attribution_strength=0 method.alignment=false method.cci=false
  + attribution: evoprompt method.alignment=false method.cci=false
  + alignment: evoprompt method.cci=false
  without fusion: evoprompt method.fusion=false
  random heads: evoprompt method.cci=false
items:
  table1:
    title: "EvoPrompt, table 1: CIFAR-100"
    benchmarks: [cifar100-5, cifar100-10, cifar100-20]
    rows:
      FT-seq: [73.17 ± 0.75 / 2.95 ± 0.56, 62.77 ± 2.30 / 20.73 ± 2.05, 55.97 ± 2.95 / 32.74 ± 2.97]
      LP-seq: [71.69 ± 0.61 / 1.36 ± 0.27, 66.90 ± 0.53 / 13.08 ± 0.32, 60.98 ± 0.74 / 21.27 ± 1.20]
      NME-seq: [78.30 / 7.70, 78.33 / 1.14, 78.33 / 2.68]
      L2P: [86.53 ± 0.14 / 7.67 ± 0.20, 84.97 ± 8.21 / 8.21 ± 0.22, 83.39 ± 0.41 / 10.18 ± 0.24]
      DualPrompt: [88.26 ± 0.33 / 5.72 ± 0.43, 86.83 ± 0.37 / 6.21 ± 0.35, 84.11 ± 0.45 / 8.75 ± 0.38]
      ESN: [88.09 ± 0.21 / 5.18 ± 0.13, 85.96 ± 0.14 / 4.54 ± 0.35, 82.71 ± 0.51 / 6.44 ± 0.31]
      CODA-P-S: [88.90 ± 0.26 / 6.29 ± 0.27, 86.33 ± 0.25 / 6.29 ± 0.52, 81.71 ± 0.47 / 9.41 ± 0.22]
      CODA-P: [89.16 ± 0.26 / 6.08 ± 0.33, 87.31 ± 0.14 / 5.95 ± 0.41, 81.69 ± 0.38 / 9.85 ± 0.58]
      EvoPrompt-S: [88.69 ± 0.16 / 9.93 ± 0.22, 87.95 ± 0.13 / 2.38 ± 0.14, 84.98 ± 0.36 / 3.42 ± 0.39]
      EvoPrompt: [88.97 ± 0.41 / 10.12 ± 0.35, 87.97 ± 0.30 / 2.60 ± 0.42, 84.64 ± 0.14 / 3.98 ± 0.24]
      Upper bound: [90.85 ± 0.12, 90.85 ± 0.12, 90.85 ± 0.12]
  table2:
    title: "EvoPrompt, table 2: ImageNet-R"
    benchmarks: [imagenet-r-5, imagenet-r-10, imagenet-r-20]
    rows:
      FT-seq: [61.41 ± 0.38 / 5.76 ± 0.48, 50.28 ± 2.29 / 24.28 ± 1.73, 39.25 ± 0.90 / 40.38 ± 0.77]
      LP-seq: [59.83 ± 0.33 / 1.50 ± 0.41, 55.30 ± 0.12 / 7.85 ± 0.10, 51.97 ± 0.34 / 13.87 ± 0.21]
      NME-seq: [61.06 / 6.64, 61.40 / 0.76, 61.76 / 2.89]
      L2P: [66.63 ± 0.33 / 6.65 ± 0.38, 64.05 ± 0.39 / 10.05 ± 0.26, 60.34 ± 0.17 / 14.44 ± 0.61]
      DualPrompt: [71.06 ± 0.35 / 4.19 ± 0.25, 69.71 ± 0.25 / 5.44 ± 0.12, 66.26 ± 0.46 / 8.74 ± 0.33]
      ESN: [73.42 ± 0.40 / 3.79 ± 0.55, 71.07 ± 0.29 / 4.99 ± 0.49, 64.77 ± 0.71 / 6.65 ± 1.24]
      CODA-P-S: [73.80 ± 0.40 / 5.56 ± 0.64, 71.95 ± 0.41 / 5.92 ± 0.35, 69.67 ± 0.35 / 6.23 ± 0.40]
      CODA-P: [73.77 ± 0.48 / 6.60 ± 0.52, 72.42 ± 0.40 / 6.26 ± 0.61, 70.18 ± 0.43 / 5.53 ± 0.21]
      EvoPrompt-S: [76.79 ± 0.23 / 9.84 ± 0.15, 76.22 ± 0.16 / 2.33 ± 0.24, 74.68 ± 0.51 / 2.70 ± 0.19]
      EvoPrompt: [77.16 ± 0.18 / 9.89 ± 0.30, 76.83 ± 0.08 / 2.78 ± 0.06, 74.41 ± 0.23 / 2.56 ± 0.22]
      Upper bound: [79.13 ± 0.18, 79.13 ± 0.18, 79.13 ± 0.18]
  table3:
    title: "EvoPrompt, table 3: CORe50"
    benchmarks: [core50]
    rows:
      NME-seq: [78.20]
      EWC: [74.82 ± 0.60]
      LwF: [75.45 ± 0.40]
      L2P: [78.33 ± 0.06]
      S-iPrompts: [83.13 ± 0.51]
      S-liPrompts: [89.06 ± 0.86]
      ESN: [91.80 ± 0.31]
      EvoPrompt-S: [94.77 ± 0.50]
      EvoPrompt: [95.27 ± 0.15]
      Upper bound: [91.32 ± 0.23]
  table4:
    title: "EvoPrompt, table 4: the ablation"
    benchmarks: [imagenet-r-10]
    rows:
      FT-seq: [50.28 ± 2.29 / 24.28 ± 1.73]
      prompt memory: [68.43 ± 0.58 / 5.88 ± 0.53]
      + fusion: [72.44 ± 0.57 / 1.05 ± 0.23]
      + attribution: [73.16 ± 0.38 / 0.89 ± 0.53]
      + alignment: [73.51 ± 0.18 / 1.10 ± 0.17]
      EvoPrompt: [76.83 ± 0.08 / 2.78 ± 0.06]
  figure3:
    title: "EvoPrompt, figure 3: memory coefficients and recency bias"
    benchmarks: [imagenet-r-10]
    rows:
      EvoPrompt: []
      without fusion: []
  figure4:
    title: "EvoPrompt, figure 4: the stability gap"
    benchmarks: [imagenet-r-10]
    overrides: [train.evaluate_steps=50]
    rows:
      EvoPrompt: []
      random heads: []
