"""A worker's part in a run that starts from an old one."""

from dataclasses import dataclass
from typing import Self

from star_dist.categories.catalog import Catalog
from star_dist.config import Settings
from star_dist.corpus.shard import Shard
from star_dist.encoders.base import Encoder
from star_dist.model.predictor import adapter_weights
from star_dist.model.results import read_edits
from star_dist.model.succession import Succession
from star_dist.run.folder import RunFolder
from star_dist.training.embeddings import Embeddings, OnDemand, SideBySide
from star_dist.training.sample import Sample, gather_sample


@dataclass(frozen=True)
class Previous:
    """Every rank must call each method."""

    run: RunFolder
    size: int
    sample: Sample | None  # Of the new rows under the old model, on rank 0

    @classmethod
    def load(cls, run: RunFolder, settings: Settings, encoder: Encoder, shard: Shard) -> Self:
        """Give an adapter the old weights. A backbone was loaded with them."""
        if weights := adapter_weights(run.finished_model()):
            encoder.load_state_dict(weights)
        size = settings.categories.sample_rows
        embeddings = OnDemand(encoder, shard)
        features = SideBySide(embeddings, shard) if weights else embeddings
        return cls(run, size, gather_sample(features, shard, size))

    def succeeded_by(
        self, catalog: Catalog, features: Embeddings, shard: Shard
    ) -> Succession | None:
        """Match the old categories with those of `catalog` on rank 0, and return None elsewhere."""
        sample = gather_sample(features, shard, self.size)
        if sample is None or self.sample is None:
            return None
        positions = catalog.choose(sample.embeddings).positions
        edits = read_edits(self.run)
        return Succession.find(edits, self.sample.embeddings, positions, len(catalog.ids))
