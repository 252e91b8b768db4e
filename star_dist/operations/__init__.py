"""One file for each verb. Each imports its heavy libraries only once its input is sound."""

# ruff: noqa: F401
from star_dist.operations.auditing import audit, draw_audit
from star_dist.operations.evaluating import evaluate
from star_dist.operations.exporting import export
from star_dist.operations.fitting import FitResult, fit
from star_dist.operations.grouping import groups
from star_dist.operations.naming import name
from star_dist.operations.predicting import predict
from star_dist.operations.recutting import recut
from star_dist.operations.reporting import report
from star_dist.operations.serving import serve
from star_dist.operations.sharding import predict_sharded
from star_dist.operations.teaching import ask, split, teach
from star_dist.operations.tuning import tune
