"""A finished run's embeddings, cut into another number of categories. It needs no Ray."""

import pyarrow as pa
import torch
from pyarrow import parquet as pq

from star_dist.corpus.writer import write_parquet
from star_dist.model.predictor import save_with_catalog
from star_dist.operations.reporting import publish
from star_dist.progress import Progress
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.run.records import RunRecord
from star_dist.training.counting import with_estimate
from star_dist.training.finish import as_described, describe_categories, find_catalog, predict_shard


def write_recut(source: RunFolder, run: RunFolder, record: RunRecord, progress: Progress) -> None:
    """Fill the folder `run`, whose settings `record` holds, and mark it finished."""
    settings, data, embedded = record.settings, record.data, Embedded(source.embeddings)
    progress.stage("Reading the embeddings")
    shard, slots = embedded.shard(data.trained), embedded.slots_of_rows(data.rows, data.texts)
    files = source.assignment_files()
    run.save_record(record)

    progress.stage("Finding the categories")
    embeddings = torch.from_numpy(shard.inputs)
    if settings.estimates_count:
        settings = with_estimate(settings, embeddings, shard, run, "trained")
    catalog = find_catalog(embeddings, shard, list(data.coarse), settings)
    predictions = predict_shard(catalog, embeddings, shard)

    progress.stage("Writing the run")
    categories = describe_categories(catalog, embedded.sources(), embedded.copies(), predictions, 0)
    catalog = as_described(catalog, categories)
    predictions = catalog.predictions(predictions["category"], predictions["similarity"])
    for file in files:
        table = pq.read_table(pa.BufferReader(file.read_bytes()))
        table = table.select(range(table.column_names.index("category")))  # The row, and its id
        predicted = predictions.take(slots.take(table["row"]))
        columns, names = table.columns + predicted.columns, table.schema.names
        write_parquet(
            run.assignments / file.name, [pa.table(columns, names + predicted.schema.names)]
        )
    run.categories.write_json(categories)
    with run.replacing_model() as folder:
        save_with_catalog(source.finished_model(), folder, catalog)
    source.embeddings.copy_to(run.embeddings)
    run.save_metrics(source.read_metrics())
    publish(run, record, progress)
    run.save_record(record.model_copy(update={"finished": True}))
