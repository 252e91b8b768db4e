"""`evaluate`: a run's categories against true fine labels."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pyarrow import compute as pc

from star_dist.corpus.labels import merged_values
from star_dist.corpus.reader import Column
from star_dist.corpus.source import Source
from star_dist.corpus.vectors import row_values
from star_dist.errors import InputError
from star_dist.operations.inputs import KNOWN_COARSE_FIX, open_for_model
from star_dist.operations.predicting import note_unknown
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.storage import Location
from star_dist.taxonomy.edits import name_key
from star_dist.taxonomy.record import read_edits

CLUSTERING_RESTARTS = 20  # The paper's.


def evaluate(
    run: str,
    source: Source,
    fine: str,
    inference: Literal["centroid", "clustering"],
    progress: Progress,
) -> dict[str, float]:
    """Return the scores against the fine labels, and the number of rows scored.

    ACC pairs the categories with the labels, whatever they are called. A run that has the user's
    names first gets `right_names`: the share of rows whose name is their label. A row is kept
    within its coarse label only if `source` names that column.
    """
    if source.coarse and inference == "clustering":
        raise InputError("--inference clustering reads no coarse label. Leave out --coarse.")
    edits = read_edits(RunFolder(Location.parse(run)), progress)
    folder, edited = edits.run.finished_model(), edits.catalog
    corpus = open_for_model(folder, source, progress, fine)
    if source.coarse:
        extras = {"coarse": Column(source.coarse, KNOWN_COARSE_FIX)}
        corpus = replace(corpus, extras=extras).checked()

    progress.stage("Scoring")
    from star_dist.discovery.clustering import k_means
    from star_dist.discovery.scores import supervised_scores
    from star_dist.model.predictor import Predictor

    model = Predictor.load(folder, edited)
    labels, outputs, left_out, unknown = [], [], 0, set[str]()
    for table in corpus.batches(progress.notice):
        usable = table.filter(pc.field("text").is_valid() & pc.field("label").is_valid())
        left_out += len(table) - len(usable)
        labels += usable["label"].to_pylist()
        texts = row_values(usable)
        if inference == "centroid":  # The non-answers are scored as one more category.
            within = usable["coarse"].to_pylist() if source.coarse else None
            unknown |= edited.unknown(list(set(within or ())))
            outputs.append(model.predict(texts, within)["category"].fill_null(-1))
        else:
            outputs.append(model.embed(texts))
    if not labels:
        flag = "--embedding" if corpus.vector else "--text"
        raise InputError(
            f"No row has both a {model.column} and a label in {fine!r}. Check {flag} and --fine."
        )
    if left_out:
        progress.notice(
            f"Rows left out for having no {model.column} or no fine label: {left_out:,}."
        )
    note_unknown(unknown, progress)
    categories = np.concatenate(outputs)
    if inference == "clustering":
        count = len(set(edited.ids) - set(edited.emptied))
        if len(labels) < count:
            raise InputError(
                f"{len(labels):,} rows cannot be clustered into {count:,} categories. "
                "Use --inference centroid."
            )
        categories = k_means(categories, count, CLUSTERING_RESTARTS, seed=0).clusters
    names, right = dict(zip(edited.ids, map(name_key, edited.names), strict=True)), {}
    is_named = any(map(edits.taxonomy.has_users_name, names)) or edited.taught
    if inference == "centroid" and (is_named or set(names.values()) & set(map(name_key, labels))):
        pairs = zip(categories.tolist(), map(name_key, labels), strict=True)
        right["right_names"] = 100 * float(np.mean([names.get(id) == own for id, own in pairs]))
    return {
        **right,
        **supervised_scores(merged_values(labels, progress.notice), categories),
        "rows": len(labels),
    }
