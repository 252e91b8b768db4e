"""The texts on which a search compares its trials."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from star_dist.config import Settings
from star_dist.encoders.shape import WORD_PLACES
from star_dist.run.partitions import SLOTS, Partitions
from star_dist.run.prepared import Prepared, row_groups
from star_dist.tuning.context import TrialContext
from star_dist.tuning.judge import Judge

FEWEST_ROWS, ROWS_PER_CATEGORY = 16_384, 50
READ_CHARACTERS = 4000


def prepare_comparison(context: TrialContext) -> Judge | None:
    """Note which texts are compared, and return their judge unless fine labels score the trials."""
    record, count = context.record, context.record.settings.category_count
    size = min(record.rows, max(FEWEST_ROWS, ROWS_PER_CATEGORY * count))
    views = []
    for settings in record.space.encodings(record.settings):
        prepared = context.trained_on(settings)
        rows = _first_rows(prepared, size)
        if not record.plan.labelled:
            views.append(_untrained(rows, prepared, settings))
    slots = rows["corpus_slot" if prepared.is_sample else "slot"].to_numpy()
    Partitions(context.run.partitions).write(SLOTS, slots)
    if not views:
        return None
    texts = pc.utf8_slice_codeunits(rows["cleaned"].fill_null(""), 0, READ_CHARACTERS).to_pylist()
    compares_counts = "categories.count" in record.space.root
    return Judge(views, rows["label"].to_numpy(), texts, record.settings, compares_counts)


def _first_rows(prepared: Prepared, size: int) -> pa.Table:
    """Return the first slots, which are a random sample since the slots are shuffled."""
    parts = prepared.parts_holding(range(size))
    is_wanted = pc.field("slot") < size
    return pa.concat_tables(t.filter(is_wanted) for part in parts for t in row_groups(part))


def _untrained(rows: pa.Table, prepared: Prepared, settings: Settings) -> np.ndarray:
    inputs = pc.list_flatten(rows["inputs"]).to_numpy().reshape(len(rows), -1)
    if settings.encoder.train == "adapter":
        return inputs[:, :-WORD_PLACES]
    from star_dist.encoders.backbone import Backbone

    # A new BiLSTM knows nothing yet, so the model whose words it takes stands in for it.
    if settings.encoder.architecture == "bilstm":
        pretrained = settings.updated({"encoder.architecture": "pretrained"}).encoder
        backbone = Backbone.load(pretrained.name, pretrained)
    else:
        backbone = Backbone.load_saved(prepared.backbone, settings.encoder)
    return backbone.embed(inputs, rows["length"].to_numpy()).numpy()
