# For `ray job submit --runtime-env jobs/runtime-env.yaml`, run from the repository's root.
# It ships the code. The nodes must already have star-dist's dependencies.
working_dir: .
excludes: [/.git, /.venv, /benchmarks, /docs, /tests]
env_vars:
  HF_HUB_DISABLE_TELEMETRY: "1"
  PYTHONUNBUFFERED: "1"
