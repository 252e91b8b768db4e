"""A model's encoder as a folder that sentence-transformers loads, with no custom code."""

import posixpath
from contextlib import suppress

import torch

from star_dist.encoders.adapter import Adapter
from star_dist.encoders.bilstm import BiLstm
from star_dist.encoders.hosted import HostedEncoder
from star_dist.encoders.pooling import Dense, Normalize
from star_dist.errors import InputError
from star_dist.model.predictor import Predictor
from star_dist.storage import Location, temporary_folder

LAST_FILES = ("modules.json", "config.json")  # No library loads a folder that lacks the second.


def export_encoder(model: Predictor, folder: Location) -> list[str]:
    """Write the encoder to a new folder, or finish the same export there. Say what it lacks."""
    if isinstance(model.backbone, HostedEncoder):
        raise InputError("This run's encoder is hosted, so it has no transformer to export.")
    if model.backbone is None or isinstance(model.backbone.model, BiLstm):
        kind = "was trained on vectors" if model.backbone is None else "has a BiLSTM"
        raise InputError(f"This run {kind}, so it has no transformer to export.")
    if folder.is_file():
        raise _occupied(folder)
    layers: list[torch.nn.Module] = [Normalize()]
    if model.adapter:
        layers += [*_as_dense_layers(model.adapter), Normalize()]
    with temporary_folder() as local:
        model.backbone.export(local, layers)
        _deliver(Location.parse(local), folder)
    notes = []
    if model.adapter and model.adapter.words:
        notes.append(
            "The export leaves out the words that the run has learned, so its vectors differ from "
            "those of embed. A run with --set encoder.words=false exports whole."
        )
    if model.backbone.is_int8:
        notes.append(
            "The export is in fp32, so its vectors differ a little from those of embed, which are "
            "in int8 on a CPU. A run with --set encoder.precision=fp32 has no such difference."
        )
    if not model.cleaner.is_idle:
        notes.append(
            "The export leaves out the cleaning. It gives the same vectors as embed for texts that "
            "have no markup, mail header, signature, recurring passage or template."
        )
    if model.catalog.taught:
        notes.append(
            "The export leaves out what the run was taught, since answers change the categories "
            "and not the vectors. predict, serve and load apply them."
        )
    return notes


def _deliver(export: Location, folder: Location) -> None:
    """Copy `export` into `folder`, and take the copies back after an error.

    A process that was killed takes nothing back, so the folder may hold a part of this export.
    """
    wanted = {posixpath.relpath(file.path, export.path): file for file in export.files()}
    found = {posixpath.relpath(file.path, folder.path): file for file in folder.files()}
    partials = [name for name in found if found[name].is_partial]
    whole = found.keys() - partials
    if not whole < wanted.keys() or any(_differ(found[name], wanted[name]) for name in whole):
        raise _occupied(folder)
    for name in partials:
        found[name].delete()
    names = sorted(wanted.keys() - whole - set(LAST_FILES))
    names += [name for name in LAST_FILES if name not in whole]
    try:
        for name in names:
            wanted[name].copy_file_to(folder / name)
    except BaseException:
        with suppress(OSError):
            for name in reversed(names):
                (folder / name).delete()
        raise


def _differ(one: Location, other: Location) -> bool:
    return one.read_bytes() != other.read_bytes()


def _occupied(folder: Location) -> InputError:
    return InputError(f"{folder} exists, and is not an empty folder. Give a new one.")


@torch.no_grad()
def _as_dense_layers(adapter: Adapter) -> list[Dense]:
    """Return the adapter as two layers. The residual passes through as GELU(x) − GELU(−x) = x."""
    hidden, output, projection = adapter.hidden, adapter.output, adapter.projection
    axes = projection.axes if projection else torch.eye(adapter.dimension).to(hidden.weight)
    scale = projection.scale if projection else adapter.vector_size**0.5
    weights = torch.cat([hidden.weight, axes.T, -axes.T]) * scale
    biases = torch.cat([hidden.bias, axes.new_zeros(2 * adapter.dimension)])
    if projection:
        biases -= weights @ projection.mean
    identity = torch.eye(adapter.dimension).to(weights)
    return [
        Dense.from_weights(weights, biases, "activation.GELU"),
        Dense.from_weights(
            torch.cat([output.weight, identity, -identity], dim=1), output.bias, "linear.Identity"
        ),
    ]
