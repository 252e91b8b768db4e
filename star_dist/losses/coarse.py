"""L_ce of STAR's Eq. 5: cross-entropy on the coarse labels."""

from torch import Tensor, nn
from torch.nn import functional as F


class CoarseLoss(nn.Module):
    def __init__(self, dimension: int, labels: int) -> None:
        super().__init__()
        self.classifier = nn.Sequential(
            nn.Linear(dimension, dimension), nn.ReLU(), nn.Linear(dimension, labels)
        )

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Unnormalised embeddings [rows, D] → a loss for each row: zero where its label is −1."""
        logits = self.classifier(embeddings).to(embeddings.dtype)
        return F.cross_entropy(logits, labels, ignore_index=-1, reduction="none")
