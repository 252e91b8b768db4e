"""The clustering loss: Eq. 10 to 12 of the paper on deep embedded clustering."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FIRST_SHARPNESS = 5.0


class ClusteringHead(nn.Module):
    """K centres, and for the heads KmeansR and SOMR a K-way projection that labels the texts.

    The projection compares by cosine, so its rows serve as the saved model's centroids.
    """

    def __init__(self, count: int, dimension: int, projects: bool) -> None:
        super().__init__()
        # Unit vectors are too close for a Student-t kernel of width 1 to tell apart. This gives
        # their components unit variance, about what the paper's encoder has.
        self.radius = math.sqrt(dimension)
        self.centres = nn.Parameter(torch.zeros(count, dimension))
        self.projection = nn.Parameter(torch.zeros(count, dimension)) if projects else None
        if projects:
            self.log_sharpness = nn.Parameter(torch.tensor(math.log(FIRST_SHARPNESS)))

    @torch.no_grad()
    def place(self, numbers: Tensor, means: Tensor) -> None:
        """Put those clusters at `means`, each a mean of unit embeddings."""
        self.centres[numbers] = self.radius * means
        if self.projection is not None:
            self.projection[numbers] = self.radius * means

    def directions(self) -> Tensor:
        """Return a unit vector for each cluster, from the part that labels the texts: [K, D]."""
        return F.normalize(self.centres if self.projection is None else self.projection, dim=1)

    def assignments(self, embeddings: Tensor) -> Tensor:
        """ln q of Eq. 10, with α = 1. Unit embeddings [rows, D] → [rows, K]."""
        products = self.radius * embeddings @ self.centres.T
        squared = self.radius**2 + self.centres.square().sum(dim=1) - 2 * products
        return (-squared.clamp(min=0).log1p()).log_softmax(dim=1)

    def loss(self, embeddings: Tensor, log_q: Tensor, sizes: Tensor) -> Tensor:
        """KL(p ‖ q) of each row, plus the projection's KL. `sizes` is f, q's sum over the batch."""
        log_p = (2 * log_q - sizes.log()).log_softmax(dim=1).detach()  # Eq. 11, with its square
        divergence = F.kl_div(log_q, log_p, reduction="none", log_target=True)
        if self.projection is not None:
            logits = self.log_sharpness.exp() * embeddings @ self.directions().T
            divergence += F.kl_div(logits.log_softmax(1), log_p, reduction="none", log_target=True)
        return divergence.sum(dim=1)
