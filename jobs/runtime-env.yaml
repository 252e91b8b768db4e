# For `ray job submit --runtime-env jobs/runtime-env.yaml`, run from the repository's root.
# It ships the code. The nodes must already have star-dist's dependencies.
working_dir: .
# Ray uploads 100 MiB at most, and one run folder's weights can exceed that.
excludes: [/.git, /.venv, /benchmarks, /docs, /tests, "*.safetensors", prepared/, embeddings/]
env_vars:
  HF_HUB_DISABLE_TELEMETRY: "1"
  OMP_WAIT_POLICY: PASSIVE  # Idle threads would spin on the cores that Ray's own processes need.
  PYTHONUNBUFFERED: "1"
