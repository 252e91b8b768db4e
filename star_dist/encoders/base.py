"""What the training loop and the saved model need from an encoder."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

EMBED_BATCH_ROWS = {"cpu": 128, "cuda": 1024}
EMBED_BATCH_TOKENS = 131_072
TOKENS_WORTH_A_CALL = {"cpu": 64, "cuda": 16_384}

Fill = Callable[[slice], None]


class Encoder(nn.Module):
    """Maps padded inputs [rows, length] and their lengths [rows] to embeddings [rows, dimension].

    The embeddings are not normalised. In training mode, an encoder adds its own noise.
    """

    dimension: int
    max_tokens = 1

    def plain(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Encode without replacing any token. Dropout still applies."""
        return self(inputs, lengths)

    @torch.no_grad()
    def embed(
        self,
        inputs: np.ndarray,
        lengths: np.ndarray,
        rows: np.ndarray | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Return unit embeddings of `rows`, or of all, without noise and in order: [rows, D]."""
        rows = np.arange(len(inputs)) if rows is None else rows
        device = next(self.parameters()).device
        was_training = self.training
        if was_training:  # Switching visits every module, which one short text would feel.
            self.eval()
        embeddings = torch.empty(len(rows), self.dimension, device=device, dtype=dtype)
        order = np.argsort(lengths[rows], kind="stable")

        def fill(batch: slice) -> None:
            places = order[batch]
            output = self(*take_inputs(inputs, lengths, rows[places], device))
            embeddings[to_device(places, device)] = F.normalize(output.float(), dim=1).to(dtype)

        self._in_batches(fill, lengths[rows][order], device)
        if was_training:
            self.train()
        return embeddings

    def features(self, inputs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return what the rows are assigned by, which starts with their embeddings."""
        return self.embed(inputs, lengths).cpu().numpy()

    def _in_batches(self, fill: Fill, rising: np.ndarray, device: torch.device) -> None:
        """Cut rows of `rising` lengths into batches, and embed each with `fill`."""
        size = max(1, min(EMBED_BATCH_ROWS[device.type], EMBED_BATCH_TOKENS // self.max_tokens))
        for batch in similar_lengths(rising, size, TOKENS_WORTH_A_CALL[device.type]):
            fill(batch)


def similar_lengths(rising: np.ndarray, size: int, worth: int) -> Iterator[slice]:
    """Yield batches of at most `size`, cut again wherever that saves `worth` padding tokens."""

    def cut(first: int, stop: int) -> Iterator[slice]:
        saved = (rising[stop - 1] - rising[first:stop]) * np.arange(1, stop - first + 1)
        if saved.max() < worth:
            yield slice(first, stop)
        else:
            middle = first + int(saved.argmax()) + 1
            yield from cut(first, middle)
            yield from cut(middle, stop)

    for first in range(0, len(rising), size):
        yield from cut(first, min(first + size, len(rising)))


def take_inputs(
    inputs: np.ndarray, lengths: np.ndarray, rows: np.ndarray, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return an encoder's arguments for some rows, padded only to the longest of them."""
    lengths = lengths[rows]
    return to_device(inputs[rows, : lengths.max()], device), to_device(lengths, device)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without making the host wait for the device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
