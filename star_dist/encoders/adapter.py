"""A small trainable network over a frozen backbone's embeddings."""

from torch import Tensor, nn

from star_dist.encoders.base import Encoder
from star_dist.encoders.linear import use_onednn


class Adapter(Encoder):
    """A residual MLP. It starts as the identity, so training starts from the backbone's space."""

    def __init__(self, dimension: int, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dimension = dimension
        self.width = width
        self.dropout = nn.Dropout(dropout)
        self.hidden = nn.Linear(dimension, width)
        self.activation = nn.GELU()
        self.output = nn.Linear(width, dimension)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        use_onednn(self)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """Take unit vectors, [rows, D]."""
        # √D gives the components unit variance, which the layers' initialisation assumes.
        scaled = inputs * self.dimension**0.5
        return scaled + self.output(self.activation(self.hidden(self.dropout(scaled))))
