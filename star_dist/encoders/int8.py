"""Linear layers that multiply in 8-bit integers on a CPU, through ONNX Runtime's kernel.

Each token is scaled by its own largest number. The usual dynamic quantisation takes one scale for a
whole batch, and so makes a text's vector depend on the other texts.
"""

import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from star_dist.encoders.base import Fill
from star_dist.encoders.linear import OneDnnLinear

LARGEST_INPUT, ZERO_POINT = 127, 128
LARGEST_WEIGHT = 63  # AVX2 adds two products in 16 bits, which larger weights would overflow.
LEAST_SCALE = 1e-12
BATCH_TOKENS = 1024  # A batch of this size stays in the processor's cache.
CONTRIBUTED = "com.microsoft"

_borrowing_torch = threading.Lock()  # Its thread count and its use of oneDNN are global.


class Int8Linear(nn.Linear):
    """It keeps its fp32 weights, which are the ones that are saved and that a GPU uses."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        tokens = input.reshape(-1, self.in_features)
        largest = torch.maximum(tokens.amax(dim=1), tokens.amin(dim=1).neg_())
        scales = largest.div_(LARGEST_INPUT).clamp_(min=LEAST_SCALE)
        zeros = np.full(len(tokens), ZERO_POINT, np.uint8)
        given = {"tokens": tokens.numpy(), "scales": scales.numpy(), "zeros": zeros}
        output = torch.from_numpy(self._session.run(None, given)[0])
        bias = output.new_zeros(()) if self.bias is None else self.bias
        torch.addcmul(bias, output, scales[:, None], out=output)
        return output.view(*input.shape[:-1], self.out_features)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the session, which cannot be pickled and is made again when it is needed."""
        return {key: own for key, own in super().__getstate__().items() if key != "_session"}

    @functools.cached_property
    def _session(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It would report to its makers.
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False  # Each layer would keep an arena of its own.
        model = _product_with(self.weight.detach().numpy())
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def use_int8(model: nn.Module) -> None:
    """Switch a frozen model's linear layers over."""
    for module in model.modules():
        if type(module) in (nn.Linear, OneDnnLinear):
            module.__class__ = Int8Linear


def equal_lengths(rising: np.ndarray) -> Iterator[slice]:
    """Yield batches with no padding. That would change last bits, which rounding magnifies."""
    starts = np.flatnonzero(np.diff(rising, prepend=-1))
    for start, stop in itertools.pairwise([*starts, len(rising)]):
        size = max(1, BATCH_TOKENS // rising[start])
        yield from (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def side_by_side(fill: Fill, batches: Sequence[slice]) -> None:
    """Give each of torch's threads whole batches, since a layer is too brief to be shared.

    oneDNN is off meanwhile. It would build a GELU for each shape of batch, and the holes that those
    leave in the heap come to gigabytes on a large corpus.
    """
    with _borrowing_torch:
        threads, had_onednn = torch.get_num_threads(), torch.backends.mkldnn.enabled
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
            with pool:
                list(pool.map(torch.no_grad()(fill), batches))
        finally:
            torch.backends.mkldnn.enabled = had_onednn
            torch.set_num_threads(threads)  # The last call decides what a new thread starts with.


def _product_with(weights: np.ndarray) -> bytes:
    """Return an ONNX model that rounds `tokens` ÷ `scales`, and multiplies them by the weights."""
    from onnx import TensorProto, helper, numpy_helper

    steps = (np.abs(weights).max(axis=1) / LARGEST_WEIGHT).clip(min=LEAST_SCALE)
    constants = {
        "weights": np.rint(weights.T / steps).astype(np.int8),
        "one": np.array(1, np.float32),
        "steps": steps,
        "zero": np.array(ZERO_POINT, np.uint8),
    }
    kinds = {"tokens": TensorProto.FLOAT, "scales": TensorProto.FLOAT, "zeros": TensorProto.UINT8}
    graph = helper.make_graph(
        [
            helper.make_node("QuantizeLinear", [*kinds], ["rounded"], axis=0),
            helper.make_node(
                "MatMulIntegerToFloat", ["rounded", *constants], ["output"], domain=CONTRIBUTED
            ),
        ],
        "linear",
        [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(CONTRIBUTED, 1)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets).SerializeToString()
