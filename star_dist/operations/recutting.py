"""`recut`: a finished run's embeddings, cut into another number of categories or themes."""

import functools
from dataclasses import replace

from star_dist.errors import InputError
from star_dist.model.description import model_id, read_catalog
from star_dist.model.rows import (
    NO_CATEGORY,
    NO_SLOT,
    Assigned,
    RunRows,
    read_assigned,
    untrained_part,
    write_assigned,
)
from star_dist.operations.fitting import FitResult, read_result
from star_dist.operations.outputs import lies_within, output_folder
from star_dist.operations.publishing import publish, publish_first, regroup
from star_dist.progress import Progress
from star_dist.report.privacy import Privacy, read_privacy, save_privacy
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.run.migrations.edits import upgraded
from star_dist.run.records import RunRecord
from star_dist.storage import Location
from star_dist.taxonomy.carrying import Predecessor
from star_dist.taxonomy.record import EditRecord
from star_dist.training.checks import check_labels

# A run that only gets other themes has these parts of the old one. The log comes last, since the
# files before it may name its entries.
COPIED = (
    *("model", "embeddings", "texts", "metrics", "estimates", "sizes", "changes", "misrouted"),
    *("asked", "drawn", "names", "answers", "derived", "edits"),
)


def recut(
    run: str, out: str, count: int | str | None, progress: Progress, themes: int | None = None
) -> FitResult:
    """Make a new run from the encoder and the embeddings of `run`, with `count` categories.

    If only the `themes` are new, the categories stay as they are, and no text moves.
    """
    if count is None and themes is None:
        raise InputError("Say what the new run gets, with --categories K or --themes N.")
    source, target = RunFolder(Location.parse(run)), RunFolder(output_folder(out, []))
    if lies_within(target.root, [source.root]):
        raise InputError(f"recut leaves {source.root} as it is. Give a folder outside it as --out.")
    model, record = source.finished_model(), source.record()
    if not (record and record.finished and source.embeddings.files()):
        raise InputError(
            f"{source.root} has no embeddings to cut. Only a whole, finished run has them, and "
            "only with runtime.keep_embeddings on. Fit again with a new --out."
        )
    given = {"categories.count": count, "categories.themes": themes}
    given = {key: value for key, value in given.items() if value is not None}
    keeps_categories = themes and count in (None, record.settings.categories.count)
    settings = record.settings.updated(given)
    check_labels(record.data, settings.updated({"categories.themes": themes}))
    if not settings.estimates_count and settings.category_count > record.data.texts:
        raise InputError(f"Cannot find {count:,} categories in {record.data.texts:,} texts.")
    requested = record.requested.updated(given)
    changes = {
        "settings": settings,
        "requested": requested,
        "finished": False,
        "recut_of": model_id(model),
    }
    record = record.model_copy(update=changes)
    target.check_recut(record)
    old, privacy = Predecessor.read(source, progress.notice), read_privacy(source)
    with locked(target.root, progress), upgraded(source, with_rows=True) as current:
        target.check_recut(record)  # Another command may have just let go of it.
        if themes and keeps_categories:
            _write_regrouped(current, target, record, themes, privacy, progress)
        else:
            old = replace(old, theme_count=None) if themes else old
            _write_recut(current, target, record, old if old.is_edited else None, privacy, progress)
        target.save_record(record.model_copy(update={"finished": True}))
    return read_result(record, target)


def _write_regrouped(
    source: RunFolder,
    run: RunFolder,
    record: RunRecord,
    themes: int,
    privacy: Privacy,
    progress: Progress,
) -> None:
    """Fill the folder `run` with a copy of `source` that has other themes."""
    run.save_record(record)
    progress.stage("Copying the run")
    pairs = [(getattr(source, name), getattr(run, name)) for name in COPIED]
    for part, copy in [(source.found.root, run.found.root), *pairs]:
        copy.delete()
        part.copy_file_to(copy) if part.is_file() else part.copy_to(copy)
    save_privacy(run, privacy)
    rows = RunRows(run, record)
    publish(rows, regroup(rows, EditRecord(run, rows=rows), themes, progress), progress)


def _write_recut(
    source: RunFolder,
    run: RunFolder,
    record: RunRecord,
    old: Predecessor | None,
    privacy: Privacy,
    progress: Progress,
) -> None:
    """Fill the folder `run`, whose settings `record` holds, with other categories."""
    import torch

    from star_dist.encoders.embedding import local_embedding
    from star_dist.model.predictor import save_with_catalog
    from star_dist.stages.categorize import (
        describe_categories,
        find_catalog,
        predict_shard,
        write_found,
    )
    from star_dist.stages.estimate import with_estimate
    from star_dist.stages.inherit import inherit
    from star_dist.stages.sample import Rows
    from star_dist.training.threads import using_threads

    settings, data, kept = record.settings, record.data, RunRows(source, record)
    progress.stage("Reading the embeddings")
    shard, slots = kept.embedded.shard(data.trained), kept.slots
    history = source.read_metrics()
    read_assigned(source.found, [], data.rows)  # Damage should show before anything is written.
    run.save_record(record)

    progress.stage("Finding the categories")
    features, rows = (
        torch.from_numpy(shard.inputs),
        Rows(kept.embedded.sources, kept.embedded.copies),
    )
    dimension = read_catalog(source.finished_model()).centroids.shape[1]
    with using_threads(torch.get_num_threads()):  # NumPy then rounds its sums as it did in `fit`.
        if settings.estimates_count:
            settings = with_estimate(
                settings,
                torch.from_numpy(untrained_part(shard.inputs, dimension)),
                shard,
                run,
                "trained",
            )
        found = find_catalog(features, shard, list(data.coarse), settings, None, dimension, rows)
        inherited = inherit(
            old, None, found.catalog, {}, features, shard, list(data.coarse), settings
        )
        predictions = predict_shard(inherited.catalog, features, shard, list(data.coarse))

    progress.stage("Writing the run")
    embed = local_embedding(source.finished_model() / "backbone", settings.encoder)
    categories = describe_categories(inherited, rows, features, predictions, shard, embed)
    save = functools.partial(save_with_catalog, source.finished_model(), settings.columns.coarse)
    catalog = write_found(run, inherited, categories, save)
    columns = (predictions[name].to_numpy() for name in ("category", "similarity", "confidence"))
    assigned = Assigned(*(column[slots] for column in columns))
    assigned.positions[slots == NO_SLOT] = NO_CATEGORY
    write_assigned(catalog, assigned, source.found, run.found)
    run.save_sizes(found.sizes)
    source.embeddings.copy_to(run.embeddings)
    source.texts.copy_to(run.texts)
    run.save_metrics(history)
    save_privacy(run, privacy)
    publish_first(RunRows(run, record), old, progress)
