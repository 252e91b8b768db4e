"""The eleven data sets as corpora of vectors, so that each text is embedded once for all runs."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet as pq

from star_dist import operations
from star_dist.cleaning.cleaner import SAMPLE_TEXTS, Cleaner, sampled
from star_dist.config import Settings
from star_dist.corpus.source import Source
from star_dist.corpus.vectors import row_values
from star_dist.progress import Progress

SETS = (
    *("hwu64", "clinc", "mtop", "massive", "multidogo", "reddit4"),
    *("cfpb", "newsgroups", "wos", "stackoverflow", "agnews"),
)


class Splits(NamedTuple):
    train: pa.Table
    test: pa.Table  # A set with no test split is scored on its own rows.

    @property
    def has_coarse(self) -> bool:
        return "coarse" in self.train.column_names and not self.train["coarse"].null_count


def read_splits(data: Path, name: str, rows: int | None = None) -> Splits:
    """Return the set, or `rows` random ones of its training rows, which are then scored too."""
    files = [data / name / f"{split}.parquet" for split in ("train", "all", "test")]
    tables = [pq.read_table(file) for file in files if file.exists()]
    if rows:
        tables = [tables[0].take(np.random.default_rng(0).permutation(len(tables[0]))[:rows])]
    return Splits(tables[0], tables[-1])


def embedded(splits: Splits, settings: Settings, out: Path) -> Splits:
    """Clean the texts as a run on the training rows would, and add their vectors."""
    texts = [[text.strip() for text in table["text"].to_pylist()] for table in splits]
    rows = len(texts[0])
    spaced = [n for n in range(rows) if n * SAMPLE_TEXTS % rows < SAMPLE_TEXTS]
    labels = splits.train["coarse"].take(spaced).to_pylist() if splits.has_coarse else None
    sample = [sampled(texts[0][n], settings.texts) for n in spaced]
    cleaner = Cleaner.learn(sample, settings.texts, labels)
    cleaned = [list(map(cleaner.clean, own)) for own in texts]
    vectors = vectors_of([text for own in cleaned for text in own], settings, out)
    return Splits(
        *(
            table.drop("text")
            .append_column("text", [own])
            .append_column("vector", [[vectors[t] for t in own]])
            for table, own in zip(splits, cleaned, strict=True)
        )
    )


def vectors_of(texts: list[str], settings: Settings, out: Path) -> dict[str, np.ndarray]:
    """Return each text's vector. Those that `out` does not hold yet are added to it."""
    encoder, wanted = settings.encoder, pa.array(set(texts), pa.string())
    keys = encoder.name, encoder.max_tokens, encoder.pooling, encoder.prompt
    keys += ("int8",) * (encoder.precision == "int8")
    folder, vectors = out / f"vectors-{digest(keys)}", {}
    folder.mkdir(parents=True, exist_ok=True)
    for file in folder.glob("*.parquet"):
        table = pq.read_table(file, filters=pa.compute.field("text").isin(wanted))
        vectors.update(zip(table["text"].to_pylist(), table["vector"].to_numpy(), strict=True))
    if missing := sorted(set(texts) - vectors.keys()):
        from star_dist.encoders.backbone import Backbone

        new = list(Backbone.load(encoder.name, encoder).embed_texts(missing).numpy())
        pq.write_table(
            pa.table({"text": missing, "vector": new}), partial := folder / digest(missing)
        )
        partial.rename(partial.with_suffix(".parquet"))
        vectors.update(zip(missing, new, strict=True))
    return vectors


def model_values(table: pa.Table) -> list:
    """Return what a model takes of a split: its texts, or its vectors with their texts."""
    if "vector" not in table.column_names:
        return table["text"].to_pylist()
    vectors = [vector.tobytes() for vector in table["vector"].to_numpy()]
    return row_values(pa.table({"text": table["text"], "vector": vectors}))


def with_columns(settings: Settings, splits: Splits, seed: int) -> Settings:
    """Return the settings of a run on `splits`, with the true K unless one is set."""
    count = settings.categories.count or len(splits.train["fine"].unique())
    coarse = settings.columns.coarse if splits.has_coarse else None
    return settings.updated({"categories.count": count, "columns.coarse": coarse, "seed": seed})


def fitted(train: pa.Table, settings: Settings, folder: Path) -> Path:
    """Return the run of `fit` on the rows, which is begun or resumed only if it has to be."""
    if "vector" in train.column_names:
        settings = settings.updated({"columns.embedding": "vector"})
    run = folder / digest((settings.flat(), train["text"].to_pylist()))
    if not (run / "report.html").exists():
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(train.drop("fine"), corpus := run.with_suffix(".parquet"))
        operations.fit(Source([str(corpus)]), str(run), settings, Progress(quiet=True))
        corpus.unlink()
    return run


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
