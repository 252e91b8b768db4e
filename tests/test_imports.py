"""What may import what. The layers are read from the table in docs/architecture.md."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import star_dist

PACKAGE = Path(star_dist.__file__).parent
PRIVATE = re.compile(r"^ray\.(.*\.)?_")


def imports():
    """Yield each file, as a path inside the package, with each dotted name that it imports."""
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.relative_to(PACKAGE), prefix + a.name) for a in node.names)


def package_of(file):
    return file.parts[0].removesuffix(".py")


def test_imports_point_down_the_table_of_layers():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| (\d+) \| (`.*?`) \|", page, re.MULTILINE)
    layers = {name: int(layer) for layer, names in rows for name in re.findall(r"\w+", names)}
    packages = {package_of(file.relative_to(PACKAGE)) for file in PACKAGE.rglob("*.py")}
    assert layers.keys() == packages - {"__init__", "__main__"}
    upward = {
        f"{file} imports {name}"
        for file, name in imports()
        if name.startswith("star_dist.") and file.parts[0][0] != "_"
        if (other := name.split(".")[1]) != package_of(file)
        if layers[other] >= layers[package_of(file)]
    }
    assert not upward


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""

    def module_of(file):
        return ".".join(("star_dist", *file.with_suffix("").parts)).removesuffix(".__init__")

    modules = {module_of(file.relative_to(PACKAGE)) for file in PACKAGE.rglob("*.py")}
    graph = graphlib.TopologicalSorter()
    for file, name in imports():
        imported = name if name in modules else name.rpartition(".")[0]
        if imported in modules - {module_of(file)}:
            graph.add(module_of(file), imported)
    assert len(list(graph.static_order())) > len(modules) / 2  # A circle raises, and is named.


def test_only_the_cluster_package_imports_ray_and_only_one_file_its_private_names():
    of_ray = [(file, name) for file, name in imports() if name.partition(".")[0] == "ray"]
    assert {package_of(file) for file, _ in of_ray} == {"cluster"}
    assert {file.name for file, name in of_ray if PRIVATE.match(name)} == {"internals.py"}
    for file in PACKAGE.glob("cluster/*.py"):
        nodes = (n for n in ast.walk(ast.parse(file.read_bytes())) if isinstance(n, ast.Attribute))
        assert not [name for n in nodes if PRIVATE.match(name := ast.unparse(n).replace("__", ""))]


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("cli", "numpy pyarrow torch ray"),
        ("cli operations api.model api.training", "torch ray sklearn plotly openai"),
        ("local.worker queue.torch_search model.predictor", "ray faiss transformers"),
    ],
)
def test_heavy_libraries_load_only_where_they_are_needed(modules, absent):
    lines = "".join(f"import star_dist.{module}\n" for module in modules.split())
    script = f"{lines}import sys\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(loaded) & set(absent.split())
