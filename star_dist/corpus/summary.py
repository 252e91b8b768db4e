"""What a corpus holds, tallied batch by batch in any order."""

import hashlib
import itertools
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

DIGEST_BYTES = 16


@dataclass
class Summary:
    rows: Counter[int] = field(default_factory=Counter)  # By file
    texts: Counter[int] = field(default_factory=Counter)  # Rows that have a text, by file
    labels: Counter[str] = field(default_factory=Counter)  # Of the rows that have a text
    longest: int = 0  # Characters in a text
    padded: int = 0  # Labels that had outer spaces
    non_answers: int = 0
    digest: int = 0
    notes: set[str] = field(default_factory=set)  # These say what the reader passed over.

    @classmethod
    def of(cls, table: pa.Table) -> "Summary":
        """Take the reader's columns, with `file` and `file_row` for where each row is."""
        has_labels = "padded" in table.column_names
        summary = cls(padded=int(table["padded"].to_numpy().sum()) if has_labels else 0)
        if "notes" in table.column_names:
            summary.notes.update("\n".join(table["notes"].drop_null().to_pylist()).splitlines())
        columns = (table[name].to_pylist() for name in ("file", "file_row", "text", "label", "id"))
        apart = table["non_answer"].to_pylist() if "non_answer" in table.column_names else []
        vectors = table["vector"].to_pylist() if "vector" in table.column_names else []
        for row, vector, own in itertools.zip_longest(zip(*columns, strict=True), vectors, apart):
            file, _, text, label, _ = row
            summary.rows[file] += 1
            summary.non_answers += own is not None
            summary.texts[file] += text is not None
            if text is not None and label is not None:
                summary.labels[label] += 1
            hashed = hashlib.blake2b(ascii(row).encode(), digest_size=DIGEST_BYTES)
            hashed.update(vector or b"")
            summary.longest = max(summary.longest, len(text or ""))
            summary.digest += int.from_bytes(hashed.digest())
        return summary

    def add(self, other: "Summary") -> None:
        self.rows.update(other.rows)
        self.texts.update(other.texts)
        self.labels.update(other.labels)
        self.longest = max(self.longest, other.longest)
        self.padded += other.padded
        self.non_answers += other.non_answers
        self.digest += other.digest
        self.notes |= other.notes

    @property
    def fingerprint(self) -> str:
        """Depends on the rows and their places, and not on paths, dates or unread columns."""
        return (self.digest % 256**DIGEST_BYTES).to_bytes(DIGEST_BYTES).hex()
