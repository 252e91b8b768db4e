"""The manual's walk-through: its commands run, and print what it shows."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from python_calamine import CalamineWorkbook

from tests.servers import BIN

ROOT = Path(__file__).parents[1]


def pattern_of(line):
    """Sizes may differ by a few texts from one machine to another."""
    return re.sub(r"\d+(\\\.\d+)?", r"[\\d.]+", re.escape(line.strip()))


@pytest.mark.slow
def test_the_commands_print_what_the_page_shows(tmp_path):
    page = (ROOT / "docs/walk-through.md").read_text()
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    printed, checked = "", 0
    for kind, block in re.findall(r"```(sh|text)\n(.*?)```", page, re.DOTALL):
        if kind == "sh":
            command = ["bash", "-e", "-c", block]
            printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
            continue
        for line in set(block.splitlines()) - {"..."}:
            assert re.search(pattern_of(line), printed), f"{line!r} is not in:\n{printed}"
            checked += 1
    assert checked > 20
    rows = (
        CalamineWorkbook.from_path(tmp_path / "labelled.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert rows[0][:7] == ["ticket", "created", "team", "channel", "body", "category", "name"]
    report = (tmp_path / "run-2/report.html").read_text()
    assert "Card declined" in report and "@example" not in report
