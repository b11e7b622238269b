# Figures as published by Lu et al. (AAAI 2025), in percent: accuracy / forgetting, for each benchmark in turn.
metrics: [final_accuracy, forgetting]
other_forgetting: [EvoPrompt]  # quoted from its own paper, which follows another formula
rows:  # a method and its overrides. A row that is not here is shown as published only
  VPT-baseline: vpt
  VPT-CPG: cpg
  VPT upper bound: cpg data.tasks=1
  CLIP-baseline: clip-vpt
  CLIP-CPG: clip-cpg
  CLIP upper bound: clip-cpg data.tasks=1
  L2P: l2p
  DualPrompt: dualprompt
  CODA-Prompt: coda-prompt
  EvoPrompt: evoprompt
  LAE: lae
  C-LN: c-ln
  InfLoRA: inflora
  EASE: ease
  LGCL: lgcl
  ESN: esn
  HSICBO: hsicbo  # after HSICBO, and no reproduction
  PGP: pgp
  OVOR-Deep: ovor method.blocks=12  # inferred: this variant was not released
  ConvPrompt: convprompt
  CPrompt: cprompt
  MoE: cpg method.project_routers=false method.project_experts=false
  MoE + Hw: cpg method.project_experts=false
  MoE + Hp: cpg method.project_routers=false
  eta 1: cpg method.eta=1
  eta 0.99: cpg method.eta=0.99
  eta 0.98: cpg method.eta=0.98
  eta 0.97: cpg method.eta=0.97
  IN-1K baseline: cpg-in1k method.name=vpt
  IN-1K CPG: cpg-in1k
  DINO baseline: cpg-dino method.name=vpt
  DINO CPG: cpg-dino
  MIIL baseline: cpg-miil method.name=vpt
  MIIL CPG: cpg-miil
  LAION baseline: cpg-laion method.name=vpt
  LAION CPG: cpg-laion
items:
  table1:
    title: "CPG, table 1: against its baseline and joint training"
    benchmarks: [cifar100-10, cifar100-20, imagenet-r-10, domainnet-10]
    rows:
      VPT-baseline: [84.68 ± 0.23 / 15.36 ± 0.34, 80.78 ± 0.34 / 19.11 ± 0.35, 72.37 ± 0.24 / 19.16 ± 0.29, 73.31 ± 0.28 / 27.18 ± 0.36]
      VPT-CPG: [90.63 ± 0.44 / 3.98 ± 0.65, 88.08 ± 0.77 / 5.20 ± 0.64, 78.63 ± 0.52 / 7.18 ± 0.62, 83.21 ± 0.67 / 7.09 ± 0.82]
      VPT upper bound: [93.57 ± 0.07, 93.57 ± 0.07, 84.91 ± 0.17, 89.42 ± 0.04]
      CLIP-baseline: [75.40 ± 0.73 / 19.18 ± 0.98, 71.97 ± 1.41 / 21.44 ± 1.74, 79.14 ± 0.29 / 9.62 ± 0.79, 84.65 ± 0.19 / 10.31 ± 0.33]
      CLIP-CPG: [82.76 ± 0.44 / 6.14 ± 0.56, 82.06 ± 0.77 / 5.68 ± 0.87, 82.08 ± 0.55 / 6.28 ± 0.63, 88.78 ± 0.30 / 4.11 ± 0.50]
      CLIP upper bound: [86.44 ± 0.21, 86.44 ± 0.21, 85.05 ± 0.03, 91.07 ± 0.04]
  table2:
    title: "CPG, table 2: against other methods"
    benchmarks: [cifar100-10, cifar100-20, imagenet-r-10, domainnet-10]
    rows:
      L2P: [83.83 ± 0.04 / 7.63 ± 0.30, 80.10 ± 0.72, 61.57 ± 0.66 / 9.73 ± 0.47, 81.17 ± 0.83 / 8.98 ± 1.25]
      DualPrompt: [86.51 ± 0.33 / 5.16 ± 0.09, 82.02 ± 0.32, 68.13 ± 0.49 / 4.68 ± 0.20, 81.70 ± 0.78 / 8.04 ± 0.31]
      CODA-Prompt: [86.25 ± 0.74 / 1.67 ± 0.26, "", 75.45 ± 0.56 / 1.64 ± 0.10, 80.04 ± 0.79 / 10.16 ± 0.35]
      LAE: [85.59 ± 0.46, 83.93 ± 0.28, 72.66 ± 0.63, ""]
      LGCL: [87.23 ± 0.21 / 5.10 ± 0.15, "", 69.46 ± 0.04 / 4.20 ± 0.06, ""]
      C-LN: [86.95 ± 0.37 / 6.98 ± 0.43, "", 76.36 ± 0.51 / 8.31 ± 1.28, ""]
      ESN: [86.34 ± 0.52 / 4.76 ± 0.14, 80.56 ± 0.94, 62.61 ± 0.96, 79.22 ± 2.04 / 10.62 ± 2.12]
      HSICBO: ["", "", 71.43 ± 0.22, ""]
      EvoPrompt: [87.97 ± 0.30 / 2.60 ± 0.42, 84.64 ± 0.14 / 3.98 ± 0.24, 76.83 ± 0.08 / 2.78 ± 0.06, 79.50 ± 0.29 / 3.81 ± 0.36]
      PGP: [86.92 ± 0.05 / 5.35 ± 0.19, 83.74 ± 0.01 / 7.91 ± 0.15, 69.34 ± 0.05 / 4.53 ± 0.04, 80.41 ± 0.25 / 8.39 ± 0.18]
      OVOR-Deep: [85.99 ± 0.89 / 6.42 ± 2.03, 84.13 ± 0.75 / 6.81 ± 0.77, 76.11 ± 0.21 / 7.16 ± 0.34, 79.61 ± 0.86 / 4.77 ± 0.94]
      ConvPrompt: [88.87 ± 0.33 / 4.75 ± 0.15, 87.22 ± 0.42 / 5.43 ± 0.29, 77.86 ± 0.25 / 4.33 ± 0.24, 79.47 ± 0.35 / 6.49 ± 0.43]
      InfLoRA: [87.06 ± 0.25 / 6.22 ± 0.39, 81.42 ± 0.54 / 6.42 ± 0.33, 75.65 ± 0.14 / 5.73 ± 0.44, 81.45 ± 0.68 / 5.35 ± 0.52]
      EASE: [87.76 / 5.94, 85.80 / 7.19, 76.17 / 7.82, 78.89 / 7.89]
      CPrompt: [87.82 ± 0.21 / 5.06 ± 0.50, 83.97 ± 0.31 / 6.85 ± 0.43, 77.14 ± 0.11 / 5.97 ± 0.68, 82.97 ± 0.34 / 7.45 ± 0.93]
      VPT-CPG: [90.63 ± 0.44 / 3.98 ± 0.65, 88.08 ± 0.77 / 5.20 ± 0.64, 78.63 ± 0.52 / 7.18 ± 0.62, 83.21 ± 0.67 / 7.09 ± 0.82]
  table3:
    title: "CPG, table 3: the ablation"
    benchmarks: [cifar100-10, cifar100-20, imagenet-r-10, domainnet-10]
    rows:
      VPT-baseline: [84.68 ± 0.23 / 15.36 ± 0.34, 80.78 ± 0.34 / 19.11 ± 0.35, 72.37 ± 0.24 / 19.16 ± 0.29, 73.31 ± 0.28 / 27.18 ± 0.36]
      MoE: [86.08 ± 0.52 / 13.33 ± 0.56, 82.06 ± 0.75 / 18.77 ± 0.71, 74.02 ± 0.51 / 18.33 ± 0.69, 75.73 ± 0.65 / 22.85 ± 0.74]
      MoE + Hw: [85.72 ± 0.41 / 13.93 ± 0.70, 80.35 ± 0.68 / 20.54 ± 0.79, 71.07 ± 0.64 / 20.83 ± 0.54, 75.26 ± 0.56 / 24.18 ± 0.64]
      MoE + Hp: [88.17 ± 0.49 / 9.89 ± 0.60, 86.04 ± 0.82 / 12.29 ± 0.61, 75.83 ± 0.63 / 13.75 ± 0.64, 80.82 ± 0.62 / 15.68 ± 0.84]
      VPT-CPG: [90.63 ± 0.44 / 3.98 ± 0.65, 88.08 ± 0.77 / 5.20 ± 0.64, 78.63 ± 0.52 / 7.18 ± 0.62, 83.21 ± 0.67 / 7.09 ± 0.82]
  table4:
    title: "CPG, table 4: 50 and 100 tasks"
    benchmarks: [cifar100-50, imagenet-r-50, domainnet-50, imagenet-r-100, domainnet-100]
    rows:
      L2P: [79.90 / 11.33, 51.38 / 12.34, 63.13 / 11.19, 41.51 / 14.48, 54.83 / 14.95]
      OVOR-Deep: [67.94 / 12.79, 63.25 / 5.23, 68.29 / 6.85, 43.02 / 7.30, 52.09 / 8.66]
      ConvPrompt: [87.55 / 5.19, 64.61 / 7.12, 71.76 / 6.37, 44.32 / 8.97, 56.21 / 6.27]
      InfLoRA: [65.47 / 12.43, 62.81 / 10.37, 71.87 / 9.20, 42.23 / 14.17, 48.06 / 15.43]
      EASE: [80.28 / 8.47, 70.27 / 6.73, 65.34 / 9.64, 51.56 / 7.56, 37.26 / 29.12]
      CPrompt: [78.03 / 6.57, 70.75 / 7.44, 70.74 / 9.01, 59.90 / 9.52, 57.60 / 9.42]
      VPT-baseline: [66.57 / 33.28, 60.22 / 34.62, 46.90 / 56.12, 51.92 / 43.59, 25.03 / 77.15]
      VPT-CPG: [87.95 / 5.42, 73.08 / 12.12, 72.27 / 19.93, 64.63 / 12.18, 60.81 / 27.43]
  figure2:
    title: "CPG, figure 2: other pre-trainings"
    benchmarks: [cifar100-10, imagenet-r-10]
    rows:
      IN-1K baseline: []
      IN-1K CPG: []
      DINO baseline: []
      DINO CPG: []
      MIIL baseline: []
      MIIL CPG: []
      LAION baseline: []
      LAION CPG: []
  figure3:
    title: "CPG, figure 3: accuracy by task"
    benchmarks: [cifar100-10, imagenet-r-10]
    rows:
      VPT-baseline: [84.68 ± 0.23 / 15.36 ± 0.34, 72.37 ± 0.24 / 19.16 ± 0.29]
      VPT-CPG: [90.63 ± 0.44 / 3.98 ± 0.65, 78.63 ± 0.52 / 7.18 ± 0.62]
  figure4:
    title: "CPG, figure 4: the η trade-off"
    benchmarks: [cifar100-10, imagenet-r-10]
    rows:
      eta 1: []
      eta 0.99: []
      eta 0.98: []
      eta 0.97: []
