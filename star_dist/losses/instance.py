"""Instance contrast, or NT-Xent: Eq. 5 and 6 of the paper on deep embedded clustering."""

import torch
from torch import Tensor


def instance_loss(views: Tensor, is_real: Tensor, own: slice, temperature: float) -> Tensor:
    """Return how poorly each of the rows `own` picks its other view from all the batch's views.

    `views` holds two unit vectors for each row, [2, rows, P]. Only the rows that `is_real` marks
    serve as negatives. Returns the mean of both directions, [own rows].
    """
    places = torch.arange(2 * views.shape[1], device=views.device)
    queries, own_places = views[:, own], places.view(2, -1)[:, own]
    logits = queries @ views.flatten(0, 1).T / temperature
    left_out = ~is_real.repeat(2) | (places == own_places[..., None])
    denominators = logits.masked_fill(left_out, -torch.inf).logsumexp(dim=-1)
    return denominators.mean(dim=0) - (queries[0] * queries[1]).sum(dim=-1) / temperature
