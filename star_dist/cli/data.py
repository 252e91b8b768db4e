"""The commands that need no run."""

import json
from typing import Annotated

from typer import Argument, Option

from star_dist.cli import flags
from star_dist.corpus.source import Source
from star_dist.progress import Progress


def inspect(
    data: flags.Data,
    as_json: flags.Json = False,
    text: flags.Text = None,
    embedding: flags.Embedding = None,
    encoding: flags.Encoding = "utf-8",
    no_quotes: flags.NoQuotes = False,
    coarse: flags.Coarse = None,
    no_coarse: flags.NoCoarse = False,
    id: flags.Id = None,
    date: flags.Date = None,
    by: flags.By = None,
) -> None:
    """Show what fit would read from DATA: rows, labels, lengths, and what cleaning removes."""
    from star_dist.config import Settings
    from star_dist.operations import summaries
    from star_dist.operations.inputs import open_corpus
    from star_dist.operations.inspecting import inspect_corpus

    changes = flags.column_changes(text, embedding, coarse, no_coarse, id, date=date, by=by)
    columns = Settings().updated(changes).columns
    source = Source(data, encoding=encoding, quotes=not no_quotes).with_columns(columns)
    with Progress() as progress:
        found = inspect_corpus(open_corpus(source, progress), progress.notice)
    lines = [json.dumps(found)] if as_json else summaries.inspection_lines(found, columns)
    print(*lines, sep="\n")


def datasets(
    name: Annotated[
        str, Argument(metavar="NAME", help="hwu64, clinc, wos, agnews or stackoverflow.")
    ],
    out: Annotated[str, Option(metavar="DIR", help="The folder for the Parquet files.")],
    copies: Annotated[
        str | None,
        Option("--from", metavar="DIR", help="Convert the published files in this folder."),
    ] = None,
) -> None:
    """Download a public benchmark, and write it as Parquet."""
    from star_dist.corpus.benchmarks import write_benchmark
    from star_dist.operations.outputs import output_folder

    output_folder(out, [])
    for line in write_benchmark(name.lower(), out, copies):
        print(line)
