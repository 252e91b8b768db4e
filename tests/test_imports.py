import re
import subprocess
import sys
from pathlib import Path

import pytest

import star_dist


def test_only_the_cluster_package_imports_ray():
    root = Path(star_dist.__file__).parent
    importing = re.compile(r"^\s*(import|from) ray\b", re.MULTILINE)
    assert {f.parent.name for f in root.rglob("*.py") if importing.search(f.read_text())} == {
        "cluster"
    }


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("cli", "numpy pyarrow torch ray"),
        ("cli operations api.model api.training", "torch ray sklearn plotly openai"),
        (
            "training.loop training.finish queue.torch_search model.predictor",
            "ray faiss transformers",
        ),
    ],
)
def test_heavy_libraries_load_only_where_they_are_needed(modules, absent):
    imports = "".join(f"import star_dist.{module}\n" for module in modules.split())
    script = f"{imports}import sys\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(absent.split())
