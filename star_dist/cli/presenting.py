"""The commands that bring a finished run to other people and programs."""

from contextlib import suppress
from typing import Annotated, Literal

from typer import Option

from star_dist.cli import flags
from star_dist.cli.interrupts import resumable
from star_dist.progress import Progress


def name(
    run: flags.Run,
    llm: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="A Hugging Face chat model, or the endpoint's. [default: SmolLM2-1.7B-Instruct]",
        ),
    ] = None,
    llm_url: Annotated[
        str | None,
        Option(metavar="URL", help="An OpenAI-compatible endpoint. Example texts are sent to it."),
    ] = None,
) -> None:
    """Have a language model name and describe the categories. Repeat it to resume."""
    from star_dist import operations

    with resumable("the names so far") as progress:
        tally = operations.name(run, llm, llm_url, progress)
    print(f"Categories named: {tally.named:,}. You can change the names in names.csv.")
    if tally.themes:
        print(f"Themes named: {tally.themes:,}.")
    if tally.earlier:
        print(f"Left alone, as they had been named before: {tally.earlier:,}.")
    if tally.failed:
        print(f"Left with their first names: {tally.failed:,}. Repeat the command to ask again.")


def report(
    run: flags.Run,
    texts: Annotated[
        Literal["masked", "full", "none"] | None,
        Option(
            help="Mask secrets in the texts, show them in full, or show none. The choice stays "
            "with the run, and with the runs made from it. It is masked at first."
        ),
    ] = None,
) -> None:
    """Apply your edits of RUN/names.csv to the run's results, and write report.html again."""
    from star_dist import operations

    with Progress() as progress:
        page = operations.report(run, progress, texts)
    print(f"Wrote {page}.")


def serve(
    run: flags.Run,
    port: Annotated[int, Option(metavar="P", min=1, max=65535, help="The port.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. There is no authentication.")
    ] = "127.0.0.1",
    verbose: flags.Verbose = False,
    precision: flags.Precision = None,
    threshold: flags.Threshold = None,
) -> None:
    """Label texts over HTTP, until Ctrl-C."""
    from star_dist import operations
    from star_dist.auditing.accepting import chosen_threshold

    def ready() -> None:
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        print(f"Serving at {address}. {address}/docs describes the routes.", flush=True)

    with suppress(KeyboardInterrupt):
        least = chosen_threshold(run, precision, threshold, progress := Progress())
        operations.serve(run, host, port, progress, verbose, ready, least)


def export(
    run: flags.Run, out: Annotated[str, Option(metavar="DIR", help="A new folder.")]
) -> None:
    """Save the trained encoder for sentence-transformers."""
    from star_dist import operations
    from star_dist.storage import without_secrets

    notes = operations.export(run, out)
    print(f"Wrote {without_secrets(out)}.", *notes, sep="\n")
