"""`--categories auto`: one estimate of K sets k for training, and a second the categories."""

from typing import Literal

from star_dist import collectives
from star_dist.categories.counting import choose_count, score_counts
from star_dist.config import SAMPLE_ROWS_PER_CATEGORY, Settings
from star_dist.corpus.shard import Shard
from star_dist.run.folder import RunFolder
from star_dist.training.embeddings import Embeddings
from star_dist.training.sample import gather_sample

SAMPLE_ROWS = 20_000
# Err towards many: too large a k draws similar categories together, and so does any training.
TOLERANCE = 0.02


def with_estimate(
    settings: Settings,
    embeddings: Embeddings,
    shard: Shard,
    run: RunFolder,
    stage: Literal["untrained", "trained"],
) -> Settings:
    """Return a copy with K as a number.

    The run keeps each estimate, so that it resumes with the same.

    Every rank must call this.
    """
    estimates = collectives.broadcast(run.read_estimates() if collectives.rank() == 0 else None)
    if stage not in estimates:
        if sample := gather_sample(embeddings, shard, SAMPLE_ROWS, SAMPLE_ROWS_PER_CATEGORY):
            scores = score_counts(*sample)
            estimates[stage] = {
                "chosen": choose_count(scores, TOLERANCE),
                "considered": [{"count": count, "score": score} for count, score in scores.items()],
            }
            run.estimates.write_json(estimates)
        estimates = collectives.broadcast(estimates)
    return settings.updated({"categories.count": estimates[stage]["chosen"]})
