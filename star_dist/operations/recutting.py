"""`recut`: a finished run's embeddings, cut into another number of categories."""

from star_dist.errors import InputError
from star_dist.model.description import model_id, read_catalog
from star_dist.model.rows import Assigned, RunRows
from star_dist.operations.fitting import FitResult, read_result
from star_dist.operations.outputs import lies_within, output_folder
from star_dist.operations.reporting import publish
from star_dist.progress import Progress
from star_dist.run.folder import RunFolder
from star_dist.run.lock import locked
from star_dist.run.records import RunRecord
from star_dist.storage import Location
from star_dist.training.checks import check_labels


def recut(run: str, out: str, count: int | str, progress: Progress) -> FitResult:
    """Make a new run from the encoder and the embeddings of `run`, with `count` categories."""
    source, target = RunFolder(Location.parse(run)), RunFolder(output_folder(out, []))
    if lies_within(target.root, [source.root]):
        raise InputError(f"recut leaves {source.root} as it is. Give a folder outside it as --out.")
    model, record = source.finished_model(), source.record()
    if not (record and record.finished and source.embeddings.files()):
        raise InputError(
            f"{source.root} has no embeddings to cut. Only a whole, finished run has them, and "
            "only with runtime.keep_embeddings on. Fit again with a new --out."
        )
    settings = record.settings.updated({"categories.count": count})
    check_labels(record.data, settings)
    if not settings.estimates_count and settings.category_count > record.data.texts:
        raise InputError(f"Cannot find {count:,} categories in {record.data.texts:,} texts.")
    requested = record.requested.updated({"categories.count": count})
    changes = {
        "settings": settings,
        "requested": requested,
        "finished": False,
        "recut_of": model_id(model),
    }
    record = record.model_copy(update=changes)
    target.check_recut(record)
    with locked(target.root, progress):
        target.check_recut(record)  # Another command may have just let go of it.
        _write_recut(source, target, record, progress)
    return read_result(record, target)


def _write_recut(source: RunFolder, run: RunFolder, record: RunRecord, progress: Progress) -> None:
    """Fill the folder `run`, whose settings `record` holds, and mark it finished."""
    import torch

    from star_dist.model.describing import as_described
    from star_dist.model.predictor import save_with_catalog
    from star_dist.stages.categorize import describe_categories, find_catalog, predict_shard
    from star_dist.stages.estimate import with_estimate
    from star_dist.stages.sample import Rows
    from star_dist.training.threads import using_threads

    settings, data, kept = record.settings, record.data, RunRows(source, record)
    progress.stage("Reading the embeddings")
    shard, slots = kept.embedded.shard(data.trained), kept.slots
    history = source.read_metrics()
    source.check_assignments(data.rows)
    run.save_record(record)

    progress.stage("Finding the categories")
    features, rows = (
        torch.from_numpy(shard.inputs),
        Rows(kept.embedded.sources, kept.embedded.copies),
    )
    dimension = read_catalog(source.finished_model()).centroids.shape[1]
    with using_threads(torch.get_num_threads()):  # NumPy then rounds its sums as it did in `fit`.
        if settings.estimates_count:  # The untrained embeddings come last, if the run has them.
            settings = with_estimate(settings, features[:, -dimension:], shard, run, "trained")
        found = find_catalog(features, shard, list(data.coarse), settings, None, dimension, rows)
        predictions = predict_shard(found.catalog, features, shard)

    progress.stage("Writing the run")
    categories = describe_categories(found.catalog, rows, predictions, 0, {})
    catalog = as_described(found.catalog, categories)
    columns = (predictions[name].to_numpy() for name in ("category", "similarity", "confidence"))
    kept.write_assignments(catalog, Assigned(*(column[slots] for column in columns)), run)
    run.categories.write_json(categories)
    run.save_sizes(found.sizes)
    with run.replacing_model() as folder:
        save_with_catalog(source.finished_model(), folder, catalog)
    source.embeddings.copy_to(run.embeddings)
    source.texts.copy_to(run.texts)
    run.save_metrics(history)
    if source.answers.is_file():
        progress.notice(
            f"The answers of {source.root} are not applied to the new categories. To apply them, "
            f"run: star-dist teach {run.root} {source.answers}"
        )
    publish(run, record, progress)
    run.save_record(record.model_copy(update={"finished": True}))
