"""The old run of `fit --from`: the settings that it hands on, and whether it suits the new one."""

from star_dist.config import Settings
from star_dist.encoders.hosted import HOSTED_FILE, URL_VARIABLE
from star_dist.errors import InputError
from star_dist.model.description import read_description
from star_dist.operations.outputs import lies_within
from star_dist.recipes import load_recipe
from star_dist.run.folder import RunFolder
from star_dist.sections import RuntimeSettings
from star_dist.storage import Location

# The saved model was built with these, so they stay even where the defaults have changed.
OF_THE_MODEL = ("encoder.name", "encoder.train", "encoder.max_tokens")


def base_settings(recipe: str | None, old: str | None) -> Settings:
    """Return the recipe if one is named, or else the old run's settings, or else `fast`."""
    if old is None:
        return load_recipe(recipe or "fast")
    settings = _with_old_task(load_recipe(recipe), old) if recipe else _inherited(old)
    return settings.updated({"start_from": old})


def old_run(settings: Settings) -> RunFolder | None:
    """Open the run that `settings` start from, before `checked_settings` drops its URI's key.

    The location keeps the key when it is sent to a worker, and never prints it.
    """
    return RunFolder(Location.parse(settings.start_from)) if settings.start_from else None


def _with_old_task(recipe: Settings, old: str) -> Settings:
    """Take the old run's K, themes, columns and encoder, wherever the recipe keeps the default."""
    if (record := RunFolder(Location.parse(old)).record()) is None:
        return recipe
    own, default, stored = recipe.flat(), Settings().flat(), record.settings.flat()
    keys = ["categories.count", "categories.themes", "encoder.name", "encoder.url"]
    keys.append("texts.several")
    keys += [key for key in own if key.startswith("columns.")]
    return recipe.updated({key: stored[key] for key in keys if own[key] == default[key]})


def _inherited(old: str) -> Settings:
    """Return what the old run requested, less pre-training, and the settings that fit its model."""
    run = RunFolder(Location.parse(old))
    run.finished_model()
    if (record := run.record()) is None:
        raise InputError(f"{run.root} is a model without its run's settings. Give --recipe too.")
    settings = record.requested.model_copy(update={"runtime": RuntimeSettings()})
    stored = record.settings.flat()
    kept = {key: stored[key] for key in OF_THE_MODEL}
    return settings.updated({**kept, "pretraining.epochs": 0, "answers": None})


def require_suitable(
    run: RunFolder,
    settings: Settings,
    out: Location,
    dimension: int | None,
) -> None:
    """Refuse an old run whose model cannot train on with these settings and this input."""
    if lies_within(out, [run.root]):
        raise InputError(f"--from leaves {run.root} as it is. Give a folder outside it as --out.")
    stored, encoder = read_description(run.finished_model()), settings.encoder
    record = run.record()
    if stored.dimension != dimension:
        took = f"vectors of {stored.dimension} numbers" if stored.dimension else "texts"
        raise InputError(f"{run.root} was trained on {took}, so --from needs those too.")
    if not dimension and record and record.settings.encoder.name != encoder.name:
        raise InputError(
            f"--from trains on with the old run's encoder, {record.settings.encoder.name}, so "
            f"encoder.name cannot be {encoder.name}. To change it, fit without --from."
        )
    is_hosted = (run.finished_model() / "backbone" / HOSTED_FILE).is_file()
    if is_hosted != bool(encoder.url) or (record and record.settings.encoder.url != encoder.url):
        raise InputError(
            "--from embeds where the old run did, so encoder.url must be that run's. If its server "
            f"has moved, set {URL_VARIABLE}. To change the encoder, fit without --from."
        )
    if stored.adapter_width and encoder.train != "adapter":
        raise InputError(
            f"{run.root} has an adapter, so --from needs encoder.train=adapter. Leave out --recipe "
            "to get that."
        )
    if settings.masks_tokens:
        raise InputError("A saved model cannot be pre-trained. Use --set pretraining.epochs=0.")
