# ray up cluster.yaml, from this folder. As it stands, the cluster is this machine alone. See docs/cluster.md.
cluster_name: perennial

provider:
  head_ip: 127.0.0.1  # with workers, an address at which they reach the head
  worker_ips: []
  # Ray's own `local` provider, except that ssh_user defaults to your name.
  type: external
  module: orchestration.cluster.hosts.Hosts

auth: {}  # or {ssh_user: NAME, ssh_private_key: ~/.ssh/KEY}. Ray copies that key to the head, to reach the workers
max_workers: 256  # of those listed

setup_commands:
  # The last word is the storage. With several hosts, make it a folder that all of them mount, or s3://bucket/prefix.
  - bash ~/perennial/source/clusters/install.sh ~/perennial/runs

file_mounts:
  ~/perennial/source/perennial: perennial
  ~/perennial/source/cl_core: cl_core
  ~/perennial/source/orchestration: orchestration
  ~/perennial/source/clusters: clusters
  ~/perennial/source/pyproject.toml: pyproject.toml
  ~/perennial/source/README.md: README.md
  ~/perennial/source/LICENSE: LICENSE
rsync_exclude: [__pycache__]

auth_mode: token
head_start_ray_commands:
  - ray stop
  - ~/perennial/node start ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
  - ~/perennial/node start mlflow
worker_start_ray_commands:
  - ray stop
  - ~/perennial/node start ray start --address=$RAY_HEAD_IP:6379

initialization_commands: []
head_setup_commands: []
worker_setup_commands: []
