# A CPU head and up to 16 spot GPU nodes on AWS. docs/cluster.md says what to set up first.
# It passes Ray's schema, and has never been launched.
cluster_name: star-dist
max_workers: 16
upscaling_speed: 4.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# Your build of jobs/Dockerfile, so that every node has the same versions. Replace ACCOUNT and TAG.
docker:
  image: ACCOUNT.dkr.ecr.us-west-2.amazonaws.com/star-dist:TAG
  container_name: ray
initialization_commands:
  - >-
    aws ecr get-login-password --region us-west-2 |
    docker login --username AWS --password-stdin ACCOUNT.dkr.ecr.us-west-2.amazonaws.com

head_node_type: head
available_node_types:
  # On demand, because the driver runs here. A search needs 1 GB of it for each trial at once.
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: r6i.2xlarge
      # Ray's default image has a driver too old for this CUDA. The head looks this name up when it
      # starts a worker, so its role needs ssm:GetParameters, which Ray's default role lacks.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
      IamInstanceProfile: {Name: star-dist-head}
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: star-dist-worker}

# The image has the dependencies, and each job brings its own code. Ray's defaults would install more.
setup_commands: []
head_setup_commands: []

# The dashboard, which takes jobs, listens on loopback. `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
