classifier: gaussian
workers: auto
device: auto
trials_per_gpu: 1
retries: 2
node_wait_seconds: 600.0
keep_covariances: 0
data:
  source: digits
  split: auto
  folders: auto
  label_column: auto
  unreadable: refuse
  scenario: classes
  domains: []
  test_domains: []
  tasks: 2
  first_task: null
  task_sizes: []
  task_classes: []
  classes: 4
  class_order: shuffled
  train_per_class: 7
  test_per_class: 5
  validation: 0.3
  test_share: 0.2
  split_seed: 0
images:
  augment:
  - crop
  - flip
  batch_crop_from: null
  resize: stretch
  centre_share: 1.0
  interpolation: bicubic
  normalize: backbone
backbone:
  name: test_vit
  weights: random
  image_size: 32
method:
  name: cpg
  temperature: 3.0
  blocks: 1
  length: 2
  mixture: true
  experts: 4
  top_k: 2
  noise: true
  balance: 0.05
  project_routers: true
  project_experts: true
  project: step
  scaling: frobenius
  threshold: knee
gaussian:
  shrinkage: 0.01
  follow_drift: true
  drift_shrinkage: 0.3
train:
  epochs: 2
  batch_size: 6
  lr: 0.01
  lr_schedule: constant
  lr_drops:
  - 0.75
  weight_decay: 5.0e-05
  clip_norm: null
  drop_patches: 0.0
  precision: float64
  compile: false
  micro_batch_size: auto
  loader_processes: auto
  checkpoint_seconds: 60.0
  evaluate_steps: null
