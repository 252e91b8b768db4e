"""Linear layers that run through oneDNN where it is faster than torch's default, still in fp32."""

import torch
from torch import Tensor, nn

FEWEST_PRODUCTS = 2**23  # Below this many multiplications, setting oneDNN up costs more.


class OneDnnLinear(nn.Linear):
    """torch multiplies with MKL, which on AMD's CPUs with AVX-512 reaches half oneDNN's speed."""

    def forward(self, input: Tensor) -> Tensor:
        if (
            torch.compiler.is_compiling()
            or torch.is_grad_enabled()
            or input.numel() * self.out_features < FEWEST_PRODUCTS
            or not (input.is_cpu and input.dtype == self.weight.dtype == torch.float32)
            or torch.is_autocast_enabled("cpu")
            or not torch.backends.mkldnn.enabled
        ):
            return super().forward(input)
        # torch.compile emits this operator. The public way copies the input and the output.
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


def use_onednn(model: nn.Module) -> None:
    """Switch a model's linear layers over if this CPU gains by it, keeping their weights."""
    has_operator = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    if has_operator and torch.backends.cpu.get_cpu_capability() == "AVX512":
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = OneDnnLinear
