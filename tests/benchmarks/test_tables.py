import csv

import pyarrow as pa
import pytest
from pyarrow import parquet as pq

from benchmarks import tables
from star_dist.recipes import load_recipe, parse_assignments


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_every_published_row_has_settings_of_its_own(recipe):
    rows, made = tables.published_rows(), set()
    for data, method in (cases := {(row.data, row.method) for row in rows}):
        _, name, _, _, *assignments = tables.fit_flags(recipe, data, method, "0", [])
        changes = parse_assignments(flag.removeprefix("--set=") for flag in assignments)
        made.add((data, load_recipe(name).updated(changes).to_yaml()))
    assert len(made) == len(cases) == 3 * 8 + 7


def test_a_repeated_command_fits_only_what_is_missing(tmp_path, monkeypatch):
    (tmp_path / "hwu64").mkdir()
    pq.write_table(pa.table({"fine": list("abb")}), tmp_path / "hwu64/train.parquet")
    fits = []
    monkeypatch.setattr(tables.subprocess, "call", lambda command, **_: fits.append(command))
    monkeypatch.setattr(
        tables, "evaluate", lambda run, *_: {"acc": 70 + 2 * int(run[-1]), "ari": 70, "nmi": 87}
    )
    arguments = [str(tmp_path), str(tmp_path / "out"), "--sets", "hwu64", "--methods", "star-down"]
    tables.main([*arguments, "--seeds", "0", "--workers", "2"])
    tables.main([*arguments, "--seeds", "1", "--workers", "2"])
    tables.main([*arguments, "--seeds", "0", "1", "--workers", "2"])
    with pytest.raises(SystemExit, match="another OUT"):
        tables.main([*arguments, "--recipe", "fast"])
    assert len(fits) == 2
    assert {"--categories=2", "paper-hwu64", "--workers"} <= set(fits[1])
    with (tmp_path / "out/seeds.csv").open() as file:
        assert [row["acc"] for row in csv.DictReader(file)] == ["70", "70", "72", "72"]
    page = (tmp_path / "out/tables.md").read_text()
    assert (
        "| STAR-DOWN | 2 | 71.00 ± 1.41 (80.31, **-9.31**) | 70.00 ± 0.00 (70.22, -0.22) |" in page
    )
    assert "| DOWN | 0 | not run (78.92) |" in page
