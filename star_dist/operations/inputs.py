"""Opening what a command was given, with the checks that need no Ray."""

from collections.abc import Sequence
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING

from star_dist.categories.catalog import PREDICTION_SCHEMA
from star_dist.config import Columns, Settings
from star_dist.corpus.files import DEFAULT_ENCODING
from star_dist.corpus.reader import Column, Corpus, Embedding
from star_dist.corpus.writer import output_format
from star_dist.environment import persistent_location
from star_dist.errors import InputError
from star_dist.model.description import read_description
from star_dist.operations.previous import lasting_name
from star_dist.progress import Progress
from star_dist.run.folder import DataRecord, RunFolder
from star_dist.storage import Location

if TYPE_CHECKING:
    from star_dist.encoders.backbone import Backbone

COARSE_FIX = "Name the coarse label's column with --coarse, or train without one with --no-coarse."
SHOWN_NOTES = 5
FINE_FIX = "Name the fine label's column with --fine."


def open_corpus(
    data: Sequence[str],
    text: Sequence[str],
    label: Column | None,
    id: str | None,
    progress: Progress,
    embedding: Embedding | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> Corpus:
    if id in ("row", *PREDICTION_SCHEMA.names):
        raise InputError(f"The outputs have their own column {id!r}. Rename the id column.")
    corpus = Corpus.open(data, text, label, id, embedding, encoding)
    for note in corpus.notes[:SHOWN_NOTES]:
        progress.notice(note)
    if len(corpus.notes) > SHOWN_NOTES:
        progress.notice(f"More such notes: {len(corpus.notes) - SHOWN_NOTES:,}.")
    if corpus.ignored:
        progress.notice(
            f"Files not read: {len(corpus.ignored):,}, such as {corpus.ignored[0]}. Beside other "
            "data, a .json, .xlsx or .txt file is read only if you name it."
        )
    return corpus


def open_columns(
    data: Sequence[str], columns: Columns, progress: Progress, encoding: str
) -> Corpus:
    coarse = None if columns.coarse is None else Column(columns.coarse, COARSE_FIX)
    embedding = None if columns.embedding is None else Embedding(columns.embedding)
    return open_corpus(data, columns.text, coarse, columns.id, progress, embedding, encoding)


def open_for_training(
    data: Sequence[str], settings: Settings, progress: Progress, encoding: str
) -> Corpus:
    if settings.columns.embedding is not None and settings.encoder.train != "adapter":
        raise InputError(
            "--embedding trains an adapter on your vectors, so there is no encoder to fine-tune. "
            "Use --recipe fast, or leave out --embedding."
        )
    corpus = open_columns(data, settings.columns, progress, encoding)
    _require_texts(corpus, 1 if settings.estimates_count else settings.category_count)
    return corpus


def open_for_model(
    model: Location,
    data: Sequence[str],
    text: Sequence[str],
    embedding: str | None,
    label: Column | None,
    id: str | None,
    progress: Progress,
    encoding: str,
    with_texts: bool = False,
) -> Corpus:
    """With the columns that the model was trained on, unless others are named.

    A model of vectors reads the texts beside them only `with_texts`.
    """
    stored = read_description(model)
    if stored.embedding_column is None:
        if embedding is not None:
            raise InputError("This run was trained on texts, so it cannot take --embedding.")
        return open_corpus(data, text or stored.text_columns, label, id, progress, None, encoding)
    if text and not with_texts:
        raise InputError(
            "This run was trained on vectors, so it cannot take --text. Embed the texts as those "
            "were, and name their column with --embedding."
        )
    vectors = Embedding(embedding or stored.embedding_column, stored.dimension)
    columns = (text or stored.text_columns) if with_texts else []
    return open_corpus(data, columns, label, id, progress, vectors, encoding)


def output_file(out: str, corpus: Corpus) -> Location:
    target = persistent_location(out)
    output_format(target)
    if any(_same_file(target, file.location) for file in corpus.files):
        raise InputError(
            f"{target} is one of the inputs, and would be overwritten. Give another --out."
        )
    return target


def _same_file(a: Location, b: Location) -> bool:
    if a.is_local and b.is_local:
        return a.is_file() and Path(a.path).samefile(b.path)
    return str(a) == str(b)


def output_folder(out: str, data: Sequence[str]) -> Location:
    folder = persistent_location(out)
    for source in map(Location.parse, data):
        if f"{folder}/".startswith(f"{source}/"):
            raise InputError(f"{folder} is inside {source}, and would be read as data. Move --out.")
    return folder


def absolute_encoder(name: str) -> str:
    """A folder by its whole path, which means the same wherever the command is repeated."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def require_tracker(settings: Settings) -> None:
    tracker = settings.runtime.tracker
    if tracker in ("mlflow", "wandb") and not util.find_spec(tracker):
        raise InputError(f"--track {tracker} needs its package. Run: pip install {tracker}")


def check_labels(data: DataRecord, settings: Settings) -> None:
    column, count = settings.columns.coarse, settings.categories.count
    if column is not None and not data.coarse:
        raise InputError(
            f"The column {column!r} is empty in every row that has a text. Name another with "
            "--coarse, or train without labels with --no-coarse."
        )
    if settings.pretraining.epochs and len(data.coarse) < 2:
        raise InputError(
            "Pre-training needs at least two coarse labels. Leave it out with "
            "--set pretraining.epochs=0."
        )
    if isinstance(count, int) and count < len(data.coarse):
        raise InputError(
            f"Cannot find {count:,} categories: the column {column!r} has {len(data.coarse):,} "
            f"coarse labels, and each needs one. Give --categories {len(data.coarse)} or more."
        )


def check_method(settings: Settings) -> None:
    """Refuse settings that are each valid, and make no sense together."""
    is_dec, is_frozen = settings.method == "dec", settings.encoder.train == "adapter"
    if is_dec and settings.columns.coarse is not None:
        raise InputError("The method dec makes no use of coarse labels. Give --no-coarse.")
    if is_dec and settings.loss.plugin:
        raise InputError("loss.plugin replaces STAR's loss, so it cannot go with the method dec.")
    if is_dec and is_frozen and settings.dec.views == "words":
        raise InputError(
            "A frozen encoder reads each text once, so dec.views cannot be words. "
            "Use --set dec.views=dropout, or --set encoder.train=backbone."
        )
    if is_frozen and settings.encoder.architecture == "bilstm":
        raise InputError("A new BiLSTM has to train. Use --set encoder.train=backbone.")


def checked_settings(settings: Settings) -> Settings:
    """As a run stores them: a folder by its whole path, and a plugin with all its options."""
    check_method(settings)
    settings = settings.updated({"encoder.name": absolute_encoder(settings.encoder.name)})
    if settings.start_from:
        settings = settings.updated({"start_from": lasting_name(settings.start_from)})
    if settings.loss.plugin or settings.loss.options:
        from star_dist.losses.plugin import try_out, with_options

        settings = with_options(settings)
        try_out(settings.loss)
    return settings


def load_backbone(settings: Settings) -> "Backbone":
    from star_dist.encoders.backbone import Backbone
    from star_dist.encoders.masked import require_masking

    if settings.start_from:
        old = RunFolder(Location.parse(settings.start_from)).finished_model()
        with (old / "backbone").downloaded() as folder:
            return Backbone.load(folder, settings.encoder)
    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    if settings.masks_tokens:
        require_masking(backbone, settings.encoder.name)
    return backbone


def _require_texts(corpus: Corpus, categories: int) -> None:
    """Read just far enough to see a text for each category."""
    rows = texts = 0
    for table in corpus.batches():
        rows, texts = rows + len(table), texts + len(table) - table["text"].null_count
        if texts >= categories:
            return
    if rows == 0:
        raise InputError("The corpus is empty: it has no rows. Check the files.")
    if texts == 0:
        raise InputError(
            f"The corpus is empty: none of its {rows:,} rows has a text. Check --text."
        )
    raise InputError(
        f"Cannot find {categories:,} categories in {texts:,} rows with a text. Lower --categories."
    )
