"""What `teach --llm` and a list of names are worth.

    python -m benchmarks.answering DATA OUT [--sets mtop hwu64] [--wrong 0.1] [--count 2000]
    python -m benchmarks.answering DATA OUT --sets clinc --list

The language model is a mock on loopback. It answers from the fine labels, gives another label for
a share of the texts, and spells half its replies in other ways. With --list, a run on the texts is
given the fine labels' names: all of them, and then three quarters beside 20 of other topics.
Accuracy is of the names on the test split, with no matching. Prints a JSON line for each result.
"""

import argparse
import json
import random
import shutil
from pathlib import Path

import numpy as np

import star_dist
from benchmarks.sets import Splits, embedded, fitted, vectors_of, with_columns
from benchmarks.teaching import held_out, random_labels
from star_dist.config import Settings
from star_dist.naming.labelling import question_about
from star_dist.naming.spellings import spaced
from tests.endpoints import endpoint

LISTED_SHARE = 0.75
OTHER_TOPICS = [
    *("roof leak", "dental appointment", "football transfer", "python exception", "knee pain"),
    *("parcel damaged", "broken printer", "school enrolment", "garden pests", "job interview"),
    *("volcano eruption", "chess opening", "knitting pattern", "divorce lawyer", "dog training"),
    *("solar panels", "wedding dress", "fishing permit", "museum tickets", "noisy neighbours"),
]


def spellings(name: str) -> list[str]:
    words = spaced(name).lower()
    return [*[name] * 4, words.title(), words.replace(" ", "-"), f"{words} issues", f"The {words}."]


def copied(first: Path, run: Path) -> Path:
    shutil.rmtree(run, ignore_errors=True)
    return shutil.copytree(first, run)


def with_llm(splits: Splits, run: Path, wrong: float, count: int | None) -> dict:
    texts, fine = (splits.train[column].to_pylist() for column in ("text", "fine"))
    sent = (question_about(text, {}, None)[-1]["content"] for text in texts)
    truth, names = dict(zip(sent, fine, strict=True)), sorted(set(fine))

    def answer(_: int, request: dict) -> str:
        chance = random.Random(text := request["messages"][-1]["content"])
        name = truth[text]
        if chance.random() < wrong:
            name = chance.choice([other for other in names if other != name])
        return json.dumps({"answer": chance.choice(spellings(name))})

    with endpoint(answer) as (url, requests):
        model = star_dist.teach(run, llm="mock", llm_url=url, count=count)
    # A category is right under any one spelling of its label, and a second spelling is wrong.
    labels = {own.rstrip("."): name for name in names for own in spellings(name)}
    by_size = sorted(model.categories, key=lambda category: category["size"])
    right = {labels.get(category["name"]): category["name"] for category in by_size}
    expected = [right.get(name) for name in splits.test["fine"].to_pylist()]
    return {
        "requests": len(requests),
        "accuracy": share(model.predict(splits.test)["name"].to_numpy() == expected),
        "unjoined": sum(own["name"] in labels for own in by_size) - len(right.keys() - {None}),
        "random_labels": round(random_labels(splits, len(requests)), 1),
    }


def with_list(splits: Splits, run: Path, listed: list[str], out: Path) -> dict:
    model = star_dist.teach(run, {"name": listed}, quiet=True)
    fine, names = splits.test["fine"].to_numpy(), model.predict(splits.test)["name"].to_numpy()
    is_listed, filled = np.isin(fine, listed), {own["name"] for own in model.categories}
    phrases, texts = [*map(spaced, listed)], splits.test["text"].to_pylist()
    vectors = vectors_of([*phrases, *texts], Settings(), out)
    cosines = np.stack([vectors[t] for t in texts]) @ np.stack([vectors[p] for p in phrases]).T
    return {
        "names": len(listed),
        "accuracy": share((names == fine)[is_listed]),
        "nearest_name": share((np.array(listed)[cosines.argmax(axis=1)] == fine)[is_listed]),
        "unlisted_kept_apart": share(~np.isin(names[~is_listed], listed)),
        "true_names_with_no_texts": len({*listed} - {*OTHER_TOPICS} - filled),
        "other_topics_with_texts": len({*OTHER_TOPICS} & filled),
    }


def share(flags: np.ndarray) -> float | None:
    return round(100 * flags.mean(), 1) if len(flags) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=["mtop", "hwu64", "stackoverflow"])
    parser.add_argument("--wrong", type=float, default=0.1, help="This share of answers is wrong.")
    parser.add_argument("--count", type=int, default=2000, help="The most questions")
    parser.add_argument("--list", action="store_true", help="Measure a list of names instead.")
    options = parser.parse_args()
    for name in options.sets:
        splits, run = held_out(options.data, name), options.out / f"answered-{name}"
        if not options.list:
            splits = embedded(splits, Settings(), options.out)
        first = fitted(splits.train, with_columns(Settings(), splits, 0), options.out / "runs")
        if options.list:
            names = np.random.default_rng(0).permutation(np.unique(splits.train["fine"])).tolist()
            lists = [names, [*names[: round(LISTED_SHARE * len(names))], *OTHER_TOPICS]]
            results = [with_list(splits, copied(first, run), own, options.out) for own in lists]
        else:
            results = [with_llm(splits, copied(first, run), options.wrong, options.count)]
        for figures in results:
            print(json.dumps({"set": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
