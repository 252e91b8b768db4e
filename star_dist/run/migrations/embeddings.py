"""Format 4 to 5, for embeddings/: the texts gained a cleaned form."""

import pyarrow as pa


def upgraded_sources(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Return `rows` with a column `cleaned`. Up to format 4, texts were read as they came."""
    return rows if "cleaned" in rows.column_names else rows.append_column("cleaned", rows["text"])
