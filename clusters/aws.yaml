# An autoscaling GPU cluster on AWS with spot workers. It matches Ray's schema, but has never been launched.
# Fill in the four values in capitals, then, from the project's folder:
#   pip install boto3 && ray up clusters/aws.yaml
#   python experiments/sweep_eta.py --cluster clusters/aws.yaml
cluster_name: perennial-aws
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: true  # `ray down` stops the head, and its disk keeps MLflow
  security_group:
    GroupName: perennial-aws
    IpPermissions:  # ssh alone, and only from you. Ray adds a rule for the nodes among themselves
      - {IpProtocol: tcp, FromPort: 22, ToPort: 22, IpRanges: [{CidrIp: YOUR_ADDRESS/32}]}
auth: {ssh_user: ubuntu}

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and MLflow, and trains nothing
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image YOUR_IMAGE  # Ubuntu with Python 3.11 or later, python3-venv and NVIDIA's driver
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
      # Nodes reach the bucket through this role, so no key is copied. The head's also starts and stops instances.
      IamInstanceProfile: &role {Name: YOUR_INSTANCE_PROFILE}
  gpu_spot:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *role
      InstanceMarketOptions: {MarketType: spot}

setup_commands:
  - bash ~/perennial/source/clusters/install.sh s3://YOUR_BUCKET/perennial
head_setup_commands:
  - ~/perennial/node python -m pip install --quiet boto3
worker_setup_commands: []
initialization_commands: []

file_mounts:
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
