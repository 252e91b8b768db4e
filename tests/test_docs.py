"""The manual's links, its reference of the Python names and its index of benchmarks are true."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import star_dist

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"])
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_has_a_target(page):
    for path, anchor in LINK.findall(prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_benchmark_is_indexed_and_used():
    index, scripts = ROOT / "benchmarks/README.md", list(ROOT.glob("benchmarks/*.py"))
    uses = dict(re.findall(r"^\| `(\w+)\.py` \|.*\| (.*) \|$", index.read_text(), re.MULTILINE))
    assert uses.keys() == {script.stem for script in scripts}
    code = "".join(script.read_text() for script in scripts)
    for name, use in uses.items():
        if not (link := LINK.search(use)):
            assert re.search(rf"from benchmarks(\.| import .*){name}\b", code), name
        elif name != "pictures":  # A page shows its pictures, and not their command.
            page = (index.parent / link[1]).read_text()
            assert re.search(rf"benchmarks\.{name}\b|^\| `{name}\b", page, re.MULTILINE), name


def reference():
    (block,) = re.findall(r"```pyi\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    return {node.name: node for node in ast.parse(block).body}


def assert_same_parameters(node, function):
    """A default that the page gives as `...` is one that only words can describe."""
    written = inspect.signature(eval(f"lambda {ast.unparse(node.args)}: None")).parameters.values()
    real = inspect.signature(function).parameters.values()
    assert [(p.name, p.kind) for p in written] == [(p.name, p.kind) for p in real], node.name
    for ours, theirs in zip(written, real, strict=True):
        assert ours.default in (..., theirs.default), f"{node.name}: {ours.name}"


def test_the_reference_lists_exactly_the_public_names():
    assert reference().keys() == set(star_dist.__all__)


@pytest.mark.parametrize("name", star_dist.__all__)
def test_the_reference_gives_each_signature(name):
    node, real = reference()[name], getattr(star_dist, name)
    if isinstance(node, ast.FunctionDef):
        assert_same_parameters(node, real)
        return
    methods = {part.name: part for part in node.body if isinstance(part, ast.FunctionDef)}
    public = {key for key, value in vars(real).items() if key[0] != "_" and callable(value)}
    assert methods.keys() - {"__init__"} == public
    for key, method in methods.items():
        assert_same_parameters(method, getattr(real, key))
    for part in node.body:
        if isinstance(part, ast.AnnAssign):
            assert re.search(rf"self\.{part.target.id}\b.* = ", inspect.getsource(real))
