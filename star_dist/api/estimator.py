"""`fit` and a model in scikit-learn's terms."""

import tempfile
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from star_dist.api.data import Data, PathLike, as_texts, converted, is_column
from star_dist.api.training import fit
from star_dist.errors import InputError
from star_dist.run.folder import RunFolder
from star_dist.storage import Location

NO_CATEGORY = -1


class StarDist(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, BaseEstimator):
    """A clusterer and transformer of texts or vectors, which takes their coarse labels as y.

    Args:
        categories: How many to find over all coarse labels, or "auto" to estimate that.
        out: The run folder. Without it, a temporary one goes when the estimator does.
        recipe, workers, seed, settings, quiet, verbose: As for `star_dist.fit`.

    Attributes:
        labels_: Each training row's category, or −1 for a row with no text.
        model_: The `Model`.

    Example:
        >>> estimator = StarDist(categories=40).fit(texts, teams)
        >>> estimator.predict(["I was charged twice"])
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
        verbose: bool = False,
    ) -> None:
        self.categories = categories
        self.out = out
        self.recipe = recipe
        self.workers = workers
        self.seed = seed
        self.settings = settings
        self.quiet = quiet
        self.verbose = verbose

    def fit(self, X: Data, y: Data = None, known: Data = None) -> Self:
        """Find the categories.

        Args:
            X: A column of texts, or a matrix of vectors.
            y: A coarse label for each row, or None to train without labels.
            known: The name of each row's category, with None or −1 where it is not known. Those
                categories keep their names, which `model_.categories` has.

        Raises:
            InputError: The data or the settings cannot be used.
        """
        options = self.get_params()
        if options["out"] is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="star-dist-run-")
            options["out"] = self._temporary.name
        if known is not None:
            known = [None if name == "-1" else name for name in as_texts(_column(known))]
        known = known if known and any(known) else None
        self.model_ = fit(_column(X), coarse=y, known=known, **options)
        run = RunFolder(Location.parse(options["out"]))
        tables = (table.select(["category"]) for _, table in run.read_assignments())
        self.labels_ = pa.concat_tables(tables)["category"].fill_null(NO_CATEGORY).to_numpy()
        return self

    def fit_predict(self, X: Data, y: Data = None, known: Data = None) -> np.ndarray:
        """Fit, and return `labels_`. Unlike most clusterers, this one passes y on."""
        return self.fit(X, y, known).labels_

    def predict(self, X: Data) -> np.ndarray:
        """Return each row's category id, or −1 for a row with no text."""
        check_is_fitted(self)
        return self.model_.predict(_column(X))["category"].fill_null(NO_CATEGORY).to_numpy()

    def transform(self, X: Data) -> np.ndarray:
        """Return each row's unit vector, or zeros for a row with no text."""
        check_is_fitted(self)
        return self.model_.embed(_column(X))

    @property
    def _n_features_out(self) -> int:
        """The number of names that `get_feature_names_out` gives, on which `set_output` rests."""
        return self.model_.embed([]).shape[1]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the whole model, and must not own the temporary folder."""
        return {key: value for key, value in super().__getstate__().items() if key != "_temporary"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


def _column(X: Data) -> pa.ChunkedArray:
    if len(getattr(X, "shape", ())) == 2 and (matrix := np.asarray(X)).ndim == 2:
        X = matrix[:, 0] if matrix.shape[1] == 1 else matrix  # A ColumnTransformer gives [rows, 1].
    if not is_column(column := converted(X)):
        raise InputError("X must be one column of texts, or a matrix of vectors.")
    return column
