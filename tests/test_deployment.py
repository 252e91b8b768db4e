"""The files that describe clusters. Nothing here launches one."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from star_dist.config import Settings
from star_dist.tuning.space import Space

ROOT = Path(__file__).parents[1]


def test_the_cluster_passes_rays_schema_and_exposes_no_dashboard():
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    head, gpu = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert "GPU" not in head["resources"]
    assert "InstanceMarketOptions" not in head["node_config"]
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert gpu["min_workers"] == 0 < gpu["max_workers"]

    merged = yaml.safe_dump(config)  # With whatever Ray's defaults added.
    assert re.findall(r"dashboard-host=([\d.]+)", merged) == ["127.0.0.1"]
    assert "ray-wheels" not in merged


@pytest.mark.parametrize("name", ["cluster.yaml", "jobs/Dockerfile", "jobs/rayjob.yaml"])
def test_ray_is_pinned_to_one_release_that_the_package_allows(name):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (ray,) = (need for need in map(Requirement, needs) if need.name == "ray")
    (version,) = set(re.findall(r'ray\S*(?::|==|: ")(\d[\d.]+)', (ROOT / name).read_text()))
    assert version in ray.specifier


def test_the_ray_job_runs_a_script_that_the_image_has():
    job = yaml.safe_load((ROOT / "jobs/rayjob.yaml").read_text())
    (folder,) = re.findall(r"WORKDIR (\S+)", (ROOT / "jobs/Dockerfile").read_text())
    assert (ROOT / Path(job["spec"]["entrypoint"].split()[1]).relative_to(folder)).is_file()


def test_the_example_space_loads():
    assert "loss.gamma" in Space.load(str(ROOT / "jobs/space.yaml"), Settings()).root
