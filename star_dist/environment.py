"""What a command runs on: its packages, and whether it is a Ray job."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from star_dist.errors import InputError
from star_dist.storage import Location

PACKAGES = (
    "star-dist faiss-cpu faiss-gpu numpy onnxruntime optuna pyarrow ray scikit-learn torch "
    "transformers"
)
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # `ray job submit` sets it for the entry point.
JOB_FOLDERS = "/runtime_resources/working_dir_files/"


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def persistent_location(out: str) -> Location:
    """Return where `out` is, or refuse a place that would go with a job's temporary folder."""
    target = Location.parse(out)
    is_relative = "://" not in out and not Path(out).expanduser().is_absolute()
    if JOB_VARIABLE in os.environ and (is_relative or JOB_FOLDERS in target.path):
        raise InputError(
            f"--out {out} is a relative path, or inside the job's temporary working directory, so "
            "it would be lost. Give a URI such as s3://bucket/run, or an absolute path that every "
            "node shares."
        )
    return target
