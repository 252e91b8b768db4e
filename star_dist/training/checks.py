"""Refusing settings that cannot train, before any work is done."""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from star_dist.config import Settings
from star_dist.endpoints import confirm, require_url
from star_dist.errors import InputError
from star_dist.run.records import DataRecord
from star_dist.storage import Location, without_secrets
from star_dist.training.methods import method_of

UNIQUE_LABEL_SHARE = 0.8  # A column with this many values for each text is hardly one of labels.
FEWEST_TEXTS_TO_JUDGE = 30  # A tiny corpus may well have one text for each label.


def lasting_name(old: str) -> str:
    """Return how settings store a run: a folder by its whole path, and a URI without its key.

    A URI may not open without its key, so `operations.previous.old_run` opens it first.
    """
    return without_secrets(old) if "://" in old else Location.parse(old).path


def absolute_encoder(name: str) -> str:
    """Return a folder by its whole path, which means the same wherever a command is repeated."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def check_labels(data: DataRecord, settings: Settings) -> None:
    """Refuse coarse labels that cannot give the categories that `settings` ask for."""
    column, count = settings.columns.coarse, settings.categories.count
    if data.non_answers and data.texts < (count if isinstance(count, int) else 1):
        raise InputError(
            f"Only {data.texts:,} texts are left once {data.non_answers:,} such as 'n/a' are set "
            "apart. Lower --categories, or keep those with --set texts.non_answers=false."
        )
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
    is_too_few = isinstance(count, int) and count < len(data.coarse)
    if (is_too_few or settings.estimates_count) and _is_nearly_unique(data):
        raise InputError(
            f"The column {column!r} has {len(data.coarse):,} different values in {data.texts:,} "
            "rows, so it looks like the wrong column: a coarse label is shared by many rows. Name "
            "another with --coarse, or train without labels with --no-coarse."
        )
    if is_too_few:
        raise InputError(
            f"Cannot find {count:,} categories: the column {column!r} has {len(data.coarse):,} "
            f"coarse labels, and each needs one. Give --categories {len(data.coarse)} or more, "
            "and no lower categories.count in a search's --space."
        )
    # A refresh keeps the old run's themes, whatever its own labels and categories come to.
    themes = None if settings.start_from else settings.categories.themes
    if themes and themes < len(data.coarse):
        raise InputError(
            f"Cannot make {themes:,} themes: no theme spans two of the {len(data.coarse):,} coarse "
            f"labels in {column!r}. Give --themes {len(data.coarse)} or more, or fit --no-coarse."
        )
    if themes and isinstance(count, int) and themes > count:
        raise InputError(f"Cannot make {themes:,} themes of {count:,} categories. Lower --themes.")


def _is_nearly_unique(data: DataRecord) -> bool:
    """Return whether nearly every text has a label of its own, as with a column of ids."""
    labelled = data.texts - data.unlabelled
    # One labelled example of each label, among many unlabelled texts, is a sound corpus.
    is_enough = labelled >= max(FEWEST_TEXTS_TO_JUDGE, data.texts / 2)
    return is_enough and len(data.coarse) >= UNIQUE_LABEL_SHARE * labelled


def check_method(settings: Settings) -> None:
    """Refuse settings that are each valid, and make no sense together."""
    method_of(settings).check()
    if settings.encoder.train == "adapter" and settings.encoder.architecture == "bilstm":
        raise InputError("A new BiLSTM has to train. Use --set encoder.train=backbone.")
    if settings.encoder.precision == "int8" and not settings.has_frozen_backbone:
        raise InputError(
            "encoder.precision=int8 is for a frozen model that runs here, so it cannot go with "
            "encoder.train=backbone, encoder.url or --embedding."
        )
    if settings.texts.several and settings.columns.embedding:
        raise InputError("--several embeds each passage, so it cannot go with --embedding.")
    if settings.texts.several and not (
        settings.runtime.keep_embeddings and settings.scale.distinct
    ):
        raise InputError(
            "--several needs runtime.keep_embeddings and scale.distinct. Set them true."
        )
    if url := settings.encoder.url:
        require_url(url, "encoder.url")
        parts = urlsplit(url)
        if "@" in parts.netloc or parse_qs(parts.query).keys() - {"api-version"}:
            raise InputError(
                "encoder.url is saved with the model, so it may hold no password, and no query but "
                "api-version. Put the key in OPENAI_API_KEY."
            )
        if settings.columns.embedding:
            raise InputError("--embedding uses no encoder. Leave out either it or encoder.url.")
        if settings.encoder.train != "adapter" or settings.encoder.pooling:
            raise InputError(
                "The model at encoder.url is used as it is served. Keep encoder.train=adapter and "
                "encoder.pooling=null, as the recipe fast does."
            )


def checked_settings(settings: Settings) -> Settings:
    """Return `settings` as a run stores them: with whole paths, no key and a plugin's options.

    They are the user's own, so their `encoder.url` counts as confirmed from here on.
    """
    check_method(settings)
    if settings.encoder.url:
        if not settings.start_from:  # The URL may then have come with the old run.
            confirm(settings.encoder.url)
    elif (name := absolute_encoder(settings.encoder.name)) != settings.encoder.name:
        settings = settings.updated({"encoder.name": name})
    if settings.start_from:
        settings = settings.updated({"start_from": lasting_name(settings.start_from)})
    if settings.answers:
        settings = settings.updated({"answers": lasting_name(settings.answers)})
    if settings.loss.plugin or settings.loss.options:
        from star_dist.losses.plugin import try_out, with_options

        settings = with_options(settings)
        try_out(settings.loss)
    return settings
