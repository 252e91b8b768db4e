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

docker:
  image: rayproject/ray:2.61.0-py312-cu128
  container_name: ray

head_node_type: head
available_node_types:
  # On demand, because the driver runs here. A search needs 1 GB of it for each trial at once.
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: r6i.2xlarge
      # Ray's default image has a driver too old for this CUDA.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: star-dist-worker}  # Must be able to read and write your bucket.

# The nodes get the dependencies from this copy. Each job brings its own code.
file_mounts:
  ~/star-dist: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - pip install "ray[default,data,train,tune]==2.61.0" ~/star-dist
head_setup_commands:
  - pip install boto3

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
