"""The files that describe clusters. Nothing here launches one."""

import json
import re
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.kuberay.autoscaling_config import _get_ray_resources_from_group_spec
from ray.autoscaler._private.util import prepare_config, validate_config

from star_dist.config import Settings
from star_dist.tuning.space import Space

ROOT = Path(__file__).parents[2]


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


def test_the_clusters_nodes_install_nothing_and_use_no_default_role():
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    assert config["file_mounts"] == {}  # `ray up` hashes every file of a mount, even excluded ones.
    registry = config["docker"]["image"].partition("/")[0]
    assert config["initialization_commands"][0].endswith(registry)
    assert all(
        "IamInstanceProfile" in t["node_config"] for t in config["available_node_types"].values()
    )


def requirement(name):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return next(need for need in map(Requirement, needs) if need.name == name)


def test_ray_is_pinned_to_one_release_that_the_package_allows():
    text = (ROOT / "jobs/Dockerfile").read_text() + (ROOT / "jobs/rayjob.yaml").read_text()
    (version,) = set(re.findall(r'ray\S*(?::|==|: ")(\d[\d.]+)', text))
    assert version in requirement("ray").specifier


def test_the_images_torch_is_built_for_its_cuda():
    text = (ROOT / "jobs/Dockerfile").read_text()
    base, index, pinned = re.findall(r"cu\d+", text)
    assert base == index == pinned
    (version,) = set(re.findall(r"torch==([\d.]+)", text))
    assert version in requirement("torch").specifier


def test_the_ray_job_states_its_worker_groups_as_the_autoscaler_sees_them():
    cluster = yaml.safe_load((ROOT / "jobs/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    head = cluster["headGroupSpec"]["template"]["spec"]["containers"][0]
    (stated,) = (v["value"] for v in head["env"] if v["name"] == "STAR_DIST_NODE_GROUPS")
    assert json.loads(stated) == [
        {**_get_ray_resources_from_group_spec(group, False), "max_nodes": group["maxReplicas"]}
        for group in cluster["workerGroupSpecs"]
    ]


def test_the_ray_job_runs_a_script_that_the_image_has():
    job = yaml.safe_load((ROOT / "jobs/rayjob.yaml").read_text())
    (folder,) = re.findall(r"WORKDIR (\S+)", (ROOT / "jobs/Dockerfile").read_text())
    assert (ROOT / Path(job["spec"]["entrypoint"].split()[1]).relative_to(folder)).is_file()


def test_the_example_space_loads():
    assert "loss.gamma" in Space.load(str(ROOT / "jobs/space.yaml"), Settings()).root
