description: The frozen backbone with a head per task
settings:
  method: {name: linear-probe, temperature: 28}
  train: {lr: 0.01, weight_decay: 5e-5}
