description: "LwF: fine-tuning that distils the old heads' answers (Li and Hoiem, ECCV 2016)"
published: [core50]  # as EvoPrompt's paper quotes it
settings:
  method: {name: lwf}
  inferred:  # SLCA's, since no settings for a ViT were found
    train: {optimizer: sgd, lr: 0.01, weight_decay: 5e-4}
benchmarks:
  digits: {gaussian: {follow_drift: true}}
  custom: {gaussian: {follow_drift: true}}
