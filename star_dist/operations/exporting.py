"""`export`: the trained encoder as a sentence-transformers folder."""

from star_dist.operations.outputs import output_folder
from star_dist.run.folder import RunFolder
from star_dist.storage import Location


def export(run: str, out: str) -> list[str]:
    """Save the encoder of `run` in the folder `out`, and say what it leaves out."""
    folder, target = RunFolder(Location.parse(run)).finished_model(), output_folder(out, [], run)
    from star_dist.model.export import export_encoder
    from star_dist.model.predictor import Predictor

    return export_encoder(Predictor.load(folder), target)
