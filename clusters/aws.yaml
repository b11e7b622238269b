# An autoscaling GPU cluster on AWS with spot workers. It is tested against a mock of EC2, but has never been launched.
#
# 1. Create its security group once, in the cluster's region. It admits ssh from you, and the nodes to one another:
#   group=$(aws ec2 create-security-group --region us-east-1 --group-name perennial-nodes --description Perennial --query GroupId --output text)
#   aws ec2 authorize-security-group-ingress --region us-east-1 --group-id $group --protocol tcp --port 22 --cidr YOUR_ADDRESS/32
#   aws ec2 authorize-security-group-ingress --region us-east-1 --group-id $group --protocol all --source-group $group
# 2. Fill in the four values in capitals below ($group is YOUR_SECURITY_GROUP), then, from the project's folder:
#   pip install boto3 && ray up clusters/aws.yaml
#   python experiments/sweep_eta.py --cluster clusters/aws.yaml
#
# If you ever used a copy of this file that has `provider.security_group`, its group admits ssh from the whole
# internet, and this file does not change that. Close it (CHANGELOG.md says what else to check):
#   aws ec2 revoke-security-group-ingress --region us-east-1 --group-name perennial-aws --protocol tcp --port 22 --cidr 0.0.0.0/0
cluster_name: perennial-aws
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: true  # `ray down` stops the head, and its disk keeps MLflow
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
      # Every node type needs this line. For one without it, Ray creates a group that admits ssh from anywhere,
      # whatever rules `provider.security_group` gives.
      SecurityGroupIds: &group [YOUR_SECURITY_GROUP]
  gpu_spot:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *role
      SecurityGroupIds: *group
      InstanceMarketOptions: {MarketType: spot}

setup_commands:
  - bash ~/perennial/source/clusters/install.sh s3://YOUR_BUCKET/perennial
head_setup_commands:
  - ~/perennial/node python -m pip install --quiet boto3
worker_setup_commands: []
initialization_commands: []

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
