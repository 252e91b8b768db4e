"""`fit` and a model in scikit-learn's terms."""

import tempfile
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pyarrow import parquet as pq
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from star_dist.api.data import Data, PathLike, values_of
from star_dist.api.training import fit
from star_dist.errors import InputError
from star_dist.run.folder import RunFolder
from star_dist.storage import Location

NO_CATEGORY = -1


class StarDist(ClusterMixin, TransformerMixin, BaseEstimator):
    """X is a column of texts or a matrix of vectors, and y their coarse labels, if there are any.

    After fitting, `labels_` has each row's category, and `model_` the `Model`. Without `out`, the
    run folder is a temporary one that goes with the estimator.
    """

    def __init__(
        self,
        categories: int | Literal["auto"] = "auto",
        *,
        out: PathLike | None = None,
        recipe: PathLike | None = None,
        workers: int | None = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
        quiet: bool = True,
    ) -> None:
        self.categories = categories
        self.out = out
        self.recipe = recipe
        self.workers = workers
        self.seed = seed
        self.settings = settings
        self.quiet = quiet

    def fit(self, X: Data, y: Data = None) -> Self:
        options = self.get_params()
        if options["out"] is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="star-dist-run-")
            options["out"] = self._temporary.name
        self.model_ = fit(_column(X), coarse=y, **options)
        files = RunFolder(Location.parse(options["out"])).assignment_files()
        tables = (
            pq.read_table(pa.BufferReader(f.read_bytes()), columns=["category"]) for f in files
        )
        self.labels_ = pa.concat_tables(tables)["category"].fill_null(NO_CATEGORY).to_numpy()
        return self

    def fit_predict(self, X: Data, y: Data = None) -> np.ndarray:
        """Unlike most clusterers, it passes y on."""
        return self.fit(X, y).labels_

    def predict(self, X: Data) -> np.ndarray:
        """Category ids, and −1 for a row with no text."""
        check_is_fitted(self)
        return self.model_.predict(_column(X))["category"].fill_null(NO_CATEGORY).to_numpy()

    def transform(self, X: Data) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.embed(_column(X))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the whole model, and must not own the temporary folder."""
        return {key: value for key, value in super().__getstate__().items() if key != "_temporary"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


def _column(X: Data) -> list[Any]:
    if getattr(X, "ndim", 1) == 2:  # As a ColumnTransformer gives one column.
        X = np.asarray(X)
        X = X[:, 0] if X.shape[1] == 1 else X
    if (values := values_of(X)) is None:
        raise InputError("X must be one column of texts, or a matrix of vectors.")
    return values
