"""`export`: the trained encoder as a sentence-transformers folder."""

from star_dist.environment import persistent_location
from star_dist.run.folder import RunFolder
from star_dist.storage import Location


def export(run: str, out: str) -> None:
    folder, target = RunFolder(Location.parse(run)).finished_model(), persistent_location(out)
    from star_dist.model.export import export_encoder
    from star_dist.model.predictor import Predictor

    export_encoder(Predictor.load(folder), target)
