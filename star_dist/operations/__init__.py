"""The operations behind the commands. Each imports its heavy libraries once its input is sound."""

from star_dist.operations.labelling import evaluate, groups, predict, predict_sharded
from star_dist.operations.presenting import export, name, report, serve
from star_dist.operations.training import FitResult, fit, recut, tune

__all__ = [
    "FitResult",
    "evaluate",
    "export",
    "fit",
    "groups",
    "name",
    "predict",
    "predict_sharded",
    "recut",
    "report",
    "serve",
    "tune",
]
