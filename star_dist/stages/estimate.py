"""`--categories auto`: one estimate of K sets k for training, and a second the categories.

Training draws the rows into as many groups as it was told of. So under an adapter the second
estimate is the first, and only an encoder that has itself been trained is asked again.
"""

from typing import Literal

from star_dist import collectives
from star_dist.config import SAMPLE_ROWS_PER_CATEGORY, ResolvedSettings
from star_dist.corpus.shard import Shard
from star_dist.discovery.counting import choose_count, plausible_counts, score_counts
from star_dist.run.folder import RunFolder
from star_dist.training.embeddings import Embeddings
from star_dist.training.sample import gather_sample

SAMPLE_ROWS = 12_000


def with_estimate(
    settings: ResolvedSettings,
    embeddings: Embeddings,
    shard: Shard,
    run: RunFolder,
    stage: Literal["untrained", "trained"],
    is_repeated: bool = False,
) -> ResolvedSettings:
    """Return a copy with K as a number.

    The run keeps each estimate, so that it resumes with the same. One that `is_repeated` is the
    untrained one again.

    Every rank must call this.
    """
    estimates = collectives.broadcast(run.read_estimates() if collectives.rank() == 0 else None)
    if stage not in estimates:
        if is_repeated:
            estimates[stage] = estimates["untrained"]
        elif sample := gather_sample(embeddings, shard, SAMPLE_ROWS, SAMPLE_ROWS_PER_CATEGORY):
            cuts = score_counts(*sample)
            estimates[stage] = {
                "chosen": choose_count(cuts),
                "plausible": plausible_counts(cuts),
                "considered": [{"count": count, "score": cut.score} for count, cut in cuts.items()],
            }
        if collectives.rank() == 0:
            run.estimates.write_json(estimates)
        estimates = collectives.broadcast(estimates)
    return settings.updated({"categories.count": estimates[stage]["chosen"]})
