"""How much of the texts a run's report may hold. The choice stays, and new runs inherit it."""

from typing import Literal

from pydantic import BaseModel

from star_dist.run.folder import RunFolder
from star_dist.run.migrations.report import had_no_texts
from star_dist.storage import read_record

FORMAT_VERSION = 1
Privacy = Literal["masked", "full", "none"]


class _Choice(BaseModel):
    format_version: int = FORMAT_VERSION
    texts: Privacy


def read_privacy(run: RunFolder) -> Privacy:
    if run.privacy.is_file():
        return read_record(run.privacy, _Choice, FORMAT_VERSION).texts
    return "none" if had_no_texts(run.report) else "masked"


def save_privacy(run: RunFolder, texts: Privacy) -> None:
    run.privacy.write_json(_Choice(texts=texts).model_dump())
