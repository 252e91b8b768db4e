"""The commands with which a user corrects a run's categories."""

from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from star_dist.cli import flags
from star_dist.cli.interrupts import resumable
from star_dist.corpus.source import Source
from star_dist.progress import Progress


def ask(
    run: flags.Run,
    out: Annotated[str, Option(metavar="FILE", help="A .xlsx or .csv file, to be filled in.")],
    count: Annotated[
        int | None, Option(metavar="N", min=1, help="How many texts. [default: one a category]")
    ] = None,
) -> None:
    """Write the texts whose answers would help most."""
    import shlex

    from star_dist import operations
    from star_dist.storage import without_secrets

    with Progress() as progress:
        questions = operations.ask(run, out, count, progress)
    if not len(questions):
        print("Every text has been asked about.")
        return
    print(f"Wrote {len(questions):,} questions to {without_secrets(out)}.")
    print("Fill in the column answer with a category's name, old or new, or (ignore). Then run:")
    print(without_secrets(f"  star-dist teach {shlex.quote(run)} {shlex.quote(out)}"))


def teach(
    run: flags.Run,
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE]...", help="With the columns text and answer, or name and description."
        ),
    ] = None,
    llm: Annotated[
        str | None,
        Option(
            metavar="MODEL", help="Let it answer: a Hugging Face chat model, or the endpoint's."
        ),
    ] = None,
    llm_url: Annotated[
        str | None,
        Option(metavar="URL", help="An OpenAI-compatible endpoint. Masked texts are sent to it."),
    ] = None,
    goal: Annotated[
        str | None, Option(metavar="TEXT", help="What the model's categories should be about.")
    ] = None,
    count: Annotated[
        int | None,
        Option(metavar="N", min=1, help="The most questions. [default: 1,000, or five a category]"),
    ] = None,
    forget_llm: Annotated[
        bool, Option("--forget-llm", help="First take back all the model-labelled answers.")
    ] = False,
    encoding: Annotated[
        str, Option(metavar="NAME", help="Of the text files, such as cp1252 or utf-16.")
    ] = "utf-8",
) -> None:
    """Add the answers in each FILE to RUN/answers.csv, or a language model's, and apply them."""
    from star_dist import operations
    from star_dist.operations import summaries
    from star_dist.operations.answering import Labeller

    source = Source(files, encoding=encoding) if files else None
    labeller = Labeller(llm, llm_url, goal, count, forget_llm)
    with resumable("the answers and the earlier model") as progress:
        outcome = operations.teach(run, source, progress, labeller)
    print(*summaries.teaching_lines(outcome), sep="\n")


def split(
    run: flags.Run,
    id: Annotated[int, Argument(metavar="ID", help="The category's id, as names.csv has it.")],
    into: Annotated[int, Option(metavar="N", min=1, help="How many parts. 1 takes a split back.")],
) -> None:
    """Divide one category, and leave the others as they are."""
    from star_dist import operations
    from star_dist.operations import summaries

    with Progress() as progress:
        outcome = operations.split(run, id, into, progress)
    print(*summaries.move_lines(outcome), sep="\n")
    if into > 1:
        print(f"The largest part keeps the id {id} and its name. --into 1 takes the split back.")


def review(
    run: flags.Run,
    port: Annotated[
        int | None, Option(metavar="P", min=1, max=65535, help="The port. [default: a free one]")
    ] = None,
) -> None:
    """Work on the categories in your browser, until Ctrl-C."""
    from star_dist.review.server import serve_review

    def ready(address: str) -> None:
        print(f"Open {address}", flush=True)
        print("Your answers are saved in the run as you go. Ctrl-C ends the review.", flush=True)

    with suppress(KeyboardInterrupt):
        serve_review(run, port or 0, ready)
