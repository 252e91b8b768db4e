"""About how much memory a worker needs, known before anything is encoded. See docs/scaling.md."""

import bisect
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from star_dist.config import MOST_ROWS_PER_TREE, Settings
from star_dist.encoders.shape import MOST_WORDS, WORD_PLACES, EncoderShape
from star_dist.errors import InputError
from star_dist.sizes import Sizes
from star_dist.training.methods import method_of

GB = 1e9
LIBRARY_BYTES = 0.6e9  # torch, Ray and scikit-learn in the worker, and FAISS in its actor
ROW_BYTES = 120  # A row's length, label, place in the epoch, and prediction
ACTIVATIONS_PER_UNIT = 17  # Kept for the backward pass, for each token, layer and hidden unit
BF16_ACTIVATION_BYTES = 2.5  # Autocast keeps the norms in fp32.
CHARACTERS_PER_TOKEN = 4
TREE_BYTES_PER_PAIR = 16
MOST_WORKERS = 4096


@dataclass(frozen=True)
class Footprint:
    settings: Settings
    shape: EncoderShape
    rows: int  # The texts that train
    longest: int  # The characters in the longest text

    @property
    def _sizes(self) -> Sizes:
        return Sizes(self.settings, self.rows)

    def device_bytes(self, workers: int, gpu: bool = True, has_bf16: bool = True) -> float:
        """Estimate what lies on the GPU if there is one: weights, a step, the queue and its index.

        `has_bf16` says whether the GPUs multiply bf16, which a precision of "auto" then takes.
        """
        settings, shape, chosen = self.settings, self.shape, self.settings.encoder
        batch = min(self._sizes.batch, self.rows)
        if chosen.train == "adapter":
            shape = EncoderShape(min(chosen.adapter_dimension or shape.dimension, shape.dimension))
            # The words have no gradient, moments or momentum copy.
            frozen = chosen.words * min(MOST_WORDS, self.rows * WORD_PLACES) * shape.dimension
            trained = (self.shape.dimension + shape.dimension) * chosen.adapter_width
            activations = 3 * (self.shape.dimension + chosen.adapter_width)
        else:
            frozen = 0 if chosen.train_word_embeddings else shape.word_weights
            trained = shape.weights - frozen
            tokens = min(self.longest // CHARACTERS_PER_TOKEN + 2, shape.max_tokens)
            activations = tokens * shape.units * ACTIVATIONS_PER_UNIT
            if settings.masks_tokens:  # A second pass, and logits with their softmax and gradient.
                logits = settings.pretraining.masked_share * shape.word_weights / shape.dimension
                activations = 2 * activations + math.ceil(3 * tokens * logits)
        # A trained weight has a gradient, two moments and a momentum copy.
        weights = 4 * (frozen + 5 * trained)
        is_bf16 = settings.training.precision == "bf16" or (
            gpu and has_bf16 and settings.training.precision == "auto"
        )
        step = math.ceil(batch / workers) * activations * (BF16_ACTIVATION_BYTES if is_bf16 else 4)

        method = method_of(settings)
        step *= method.batch_versions
        if not method.has_queue:  # The batch's views are contrasted with each other.
            return weights + step + 3 * 4 * (2 * batch) ** 2 / workers

        keys, scale = self._keys(workers), settings.scale
        per_key = 4 * (9 * batch + shape.dimension + 20 * settings.loss.gaussian_dimension)
        loss = min(keys * per_key, settings.runtime.loss_memory_mb * 2**20)
        if self._sizes.is_large and scale.keys:
            drawn = batch * math.ceil(scale.positives / workers)
            loss = min(scale.keys / workers, keys) * per_key + drawn * (per_key - 4 * 9 * batch)
        # The queue, its index, and the copy that passes between them.
        key_bytes = 3 * shape.dimension * (2 if self._sizes.is_large else 4)
        return weights + step + loss + keys * key_bytes

    def host_bytes(self, workers: int, gpu: bool) -> float:
        """Estimate the main memory of rank 0, which needs the most."""
        settings, dimension = self.settings, self.shape.dimension
        positives = 4 * (self._sizes.neighbors + 1) * self._keys(workers)
        positives *= method_of(settings).has_queue
        may_grow = settings.categories.refine and settings.columns.coarse
        sampled = settings.most_refined_rows if may_grow else settings.clustered_rows
        sample = 3 * 4 * dimension * min(self.rows, sampled)  # On rank 0
        sample += TREE_BYTES_PER_PAIR * min(self.rows, MOST_ROWS_PER_TREE) ** 2
        own = LIBRARY_BYTES + ROW_BYTES * self.rows / workers + positives + sample
        return own + (4 * self.shape.weights if gpu else self.device_bytes(workers, gpu))

    def require_host(self, workers: int, gpu: bool, share: float, node: float) -> None:
        """Refuse if a worker needs more than its `share`. Alone on a node it would have `node`."""
        _require(lambda count: self.host_bytes(count, gpu), workers, share, node, "memory")

    def require_device(self, workers: int, device: float, has_bf16: bool = True) -> None:
        """Refuse if a worker needs more than the `device` bytes of its GPU."""
        needs = functools.partial(self.device_bytes, has_bf16=has_bf16)
        _require(needs, workers, device, device, "GPU memory")

    def _keys(self, workers: int) -> int:
        return math.ceil(self.rows / self._sizes.rounds / workers)


def _require(
    needs: Callable[[int], float], workers: int, share: float, most: float, kind: str
) -> None:
    if needs(workers) <= share:
        return
    enough = bisect.bisect_left(range(MOST_WORKERS), True, lo=1, key=lambda n: needs(n) <= most)
    fix = f"It needs {enough:,} worker{'s' * (enough > 1)} with {most / GB:.1f} GB each"
    if enough == MOST_WORKERS:
        fix = f"No number of workers brings that below {needs(enough) / GB:.1f} GB"
    raise InputError(
        f"This run cannot fit: with --workers {workers}, a worker needs about "
        f"{needs(workers) / GB:.1f} GB of {kind} and has {share / GB:.1f} GB. {fix}. "
        "docs/scaling.md lists the settings that lower the need, and runtime.memory_gb sets "
        "what a worker has."
    )
