"""Every setting, with its type and default, and the values that follow from the corpus."""

import difflib
import functools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from star_dist.errors import InputError

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
PoolingMode = Literal["mean", "cls", "max", "last"]
Tracker = Literal["mlflow", "wandb", "tensorboard"]

MAX_AUTO_NEIGHBORS = 250
MOST_AUTO_TOKENS = {"adapter": 512, "backbone": 256}
MIN_STEPS_PER_ROUND = 8
MIN_AUTO_BATCH, MAX_AUTO_BATCH = 8, 256  # The limits of the automatic batch on one worker
MAX_SHARED_BATCH = 4096  # Its limit on many workers, which is the largest with a measured accuracy
# The batch grows past one worker's limit only while an epoch keeps this many steps.
SHARED_STEPS_PER_EPOCH = 200
# Training first blurs the categories, and a small corpus needs this many steps to get past that.
AUTO_STEPS_PER_EPOCH = 30
SAMPLE_ROWS_PER_CATEGORY = 20
MOST_ROWS_PER_TREE = 4000  # Ward's tree of a coarse label takes their square in memory.
OPTIONS = "loss.options"
BATCH_SIZE = "training.batch_size"
BASE_BATCH_SIZE = "training.base_batch_size"

UNSCALED = {"exact_rows": None, "distinct": False}
"""The section `scale` of what was stored in format 1, which had none."""

UP_TO_FORMAT_4 = {
    "texts.clean": False,
    "texts.templates": False,
    "categories.refine": False,
}
"""How runs behaved before these settings existed."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Columns(Section):
    text: Annotated[tuple[str, ...], Field(min_length=1)] = ("text",)
    """Joined with a space, in this order."""
    coarse: str | None = "coarse"
    """None trains without labels."""
    id: str | None = None
    """Carried into the outputs."""
    embedding: str | None = None
    """Vectors to train the adapter on, in place of an encoder's."""
    known: str | None = None
    """The name of each row's category, where the user knows it already."""
    date: str | None = None
    """Shows the categories over time. It never affects training."""
    date_order: Literal["auto", "day-first", "month-first"] = "auto"
    """How to read a date such as 03/04/2025. The other dates of the column usually show it."""
    by: tuple[str, ...] = ()
    """Shows the categories by each of these. They never affect training."""

    @field_validator("text", "by", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value


class TextSettings(Section):
    clean: bool = True
    """Read the texts without their markup, and without the passages that recur around them."""
    templates: bool = True
    """Read the notices that differ only in names and numbers as copies of one."""


class EncoderSettings(Section):
    name: Annotated[str, Field(min_length=1)] = "sentence-transformers/all-MiniLM-L6-v2"
    """A Hugging Face model, or a folder that holds one."""
    train: Literal["adapter", "backbone"] = "adapter"
    """Train a small network on the frozen model's embeddings, or the model itself."""
    architecture: Literal["pretrained", "bilstm"] = "pretrained"
    """The model as it is, or a new BiLSTM over its word embeddings."""
    pooling: PoolingMode | None = None
    """None takes the model's own sentence-transformers pooling, or else the mean."""
    max_tokens: Annotated[int, Field(ge=3)] | None = None
    """Longer texts are cut, at the model's own limit if that is lower. None suits the corpus."""
    prompt: str | None = None
    """Put before every text, as E5 needs "query: ". None takes the model's own default prompt."""
    momentum: Share = 0.99
    """m in θ_k ← m·θ_k + (1−m)·θ."""
    adapter_width: Count = 1024
    adapter_dropout: Share = 0.2
    token_replacement: Share = 0.2
    """The share of a query's tokens swapped for random ones, when the backbone trains."""
    train_word_embeddings: bool = False


class LossSettings(Section):
    temperature: Positive = 0.07
    """τ in Eq. 4."""
    gamma: NonNegative = 0.05
    """γ, the weight of the divergence term."""
    base: Annotated[float, Field(ge=1)] = 10.0
    """B, or its starting value if it trains."""
    train_base: bool = True
    coarse_weight: NonNegative = 1.0
    """The weight of the coarse cross-entropy."""
    gaussian_dimension: Count = 128
    plugin: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """A class, as module:name, that takes the place of STAR's loss."""
    options: dict[str, bool | int | float | str | None] = {}
    """The plugin's own settings."""


class NeighborSettings(Section):
    method: Literal["down", "dna", "ppnet"] = "down"
    """Where the keys and the positives come from."""
    same_coarse: bool = False
    """Leave out DOWN's neighbours that have another coarse label."""
    k: Count | None = None
    """None takes rows ÷ categories, at most 250."""
    alphas: Annotated[tuple[Positive, ...], Field(min_length=1)] = (150.0, 10.0, 5.0, 2.0)
    """The values of α, each used for an equal part of the epochs."""


class DecSettings(Section):
    """The settings of the method `dec`, whose τ is `loss.temperature`."""

    head: Literal["kmeans", "som", "kmeansr", "somr"] = "kmeans"
    """What places the centres. It labels the texts too, unless an r leaves that to a projection."""
    views: Literal["dropout", "words"] = "dropout"
    word_noise: Share = 0.2
    """The share of a view's words that are dropped or moved."""
    clustering_weight: NonNegative = 1.0
    head_rate_scale: Positive = 100.0
    """The heads' learning rate, as a multiple of the encoder's."""
    contrast_dimension: Count = 128

    @property
    def projects(self) -> bool:
        return self.head in ("kmeansr", "somr")


class PretrainingSettings(Section):
    """Pre-training takes its batch size, learning rate and the like from training."""

    epochs: Annotated[int, Field(ge=0)] = 0
    patience: Count = 20
    """Stop after this many epochs without a better coarse accuracy on the held-out rows."""
    masked_share: Share = 0.25
    """The share of tokens that masked language modelling predicts, when the backbone trains."""


class TrainingSettings(Section):
    epochs: Annotated[int, Field(ge=0)] = 10
    schedule_epochs: Count | None = None
    """The rates rise and fall as they would in a run of this many epochs, if that is more."""
    batch_size: Count | None = None
    """Rows in a step, over all workers. None suits the corpus and the number of workers."""
    base_batch_size: Count | None = None
    """A larger batch than this multiplies the learning rates by the square root of the ratio.

    None takes 256 for an automatic batch, and leaves the rates of a given batch as they are.
    """
    learning_rate: Positive = 2e-3
    """The peak rate of the encoder and the coarse classifier."""
    divergence_learning_rate: Positive = 1e-4
    """The peak rate of the Gaussian heads and B."""
    warmup: Share = 0.05
    """The share of steps over which the rates rise. They then fall linearly to zero."""
    weight_decay: NonNegative = 0.01
    clip_norm: Positive = 1.0
    patience: Count | None = None
    """Stop after this many epochs without a better `stop_on`, and keep the best epoch."""
    stop_on: Literal["score", "silhouette"] = "score"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """It applies to training alone: categories are always assigned in fp32."""


class CategorySettings(Section):
    count: Count | Literal["auto"] | None = None
    """K. It has no default."""
    clustering: Literal["per_coarse", "flat"] = "per_coarse"
    """Split K among the coarse labels, or run the paper's one k-means over all rows."""
    start: Literal["ward", "random"] = "ward"
    """Where the k-means of each coarse label starts."""
    refine: bool = True
    """Also go by the untrained embeddings and the words, and assign by a linear head."""
    sizes: Literal["auto", "even", "uneven"] = "auto"
    """What refining assumes of the categories' sizes."""
    restarts: Count = 10
    """The number of tries of each k-means that starts at random."""
    sample_rows: Count = 50_000
    """The centroids come from about this many rows, or 20 a category if that is more."""


class ScaleSettings(Section):
    distinct: bool = True
    """Train on one copy of each text and label. Every row is still assigned."""
    exact_rows: Annotated[int, Field(ge=0)] | None = 5000
    """The settings below apply to corpora with more texts than this, or with None never."""
    round_rows: Annotated[int, Field(ge=2)] | None = None
    """Rows that share a queue. None takes K × k, with k counted as at least 250."""
    keys: Count | None = 1024
    """Random keys in a step's denominators. None takes the exact loss over the round."""
    positives: Count = 16
    """Positives drawn for each query, when keys are."""
    recall: Annotated[float, Field(gt=0, le=1)] = 0.95
    """The share of true neighbours that the index should find. 1 takes an exact index."""


class RuntimeSettings(Section):
    """Where and how the run executes. These may change when it resumes."""

    engine: Literal["auto", "local", "ray"] = "auto"
    """Whether the stages run in this process or on Ray."""
    workers: Count | None = None
    """None takes one for each GPU, or one if there is none."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cpus_per_worker: Positive | None = None
    """None shares the cluster's CPUs among the workers."""
    loss_memory_mb: Positive = 512.0
    """The working memory of the loss on each worker, which sets the size of its tiles."""
    memory_gb: Positive | None = None
    """What each worker may use. None takes its share of a node."""
    compile: bool = False
    keep_checkpoints: Count = 1
    checkpoint_minutes: Positive = 5.0
    """An epoch that takes longer is also saved part way, this often."""
    max_failures: Annotated[int, Field(ge=0)] = 3
    """Restarts in a row with no new checkpoint. Lost nodes are counted apart, up to as many."""
    wait_minutes: Positive = 30.0
    """How long to wait for nodes that have yet to start, or that other jobs hold."""
    tracker: Tracker | None = None
    keep_embeddings: bool = True
    """Leave the embeddings and the texts in the run folder, for `recut`, `teach` and `review`."""


class Settings(Section):
    """All settings. The defaults are the recipe ``fast``."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    method: Literal["star", "dec"] = "star"
    start_from: Annotated[str, Field(min_length=1)] | None = None
    """A run whose model this one starts from, and whose categories keep their ids and names."""
    answers: Annotated[str, Field(min_length=1)] | None = None
    """A file of texts with the names of their categories, which are known from the start."""
    columns: Columns = Columns()
    texts: TextSettings = TextSettings()
    encoder: EncoderSettings = EncoderSettings()
    loss: LossSettings = LossSettings()
    neighbors: NeighborSettings = NeighborSettings()
    dec: DecSettings = DecSettings()
    training: TrainingSettings = TrainingSettings()
    pretraining: PretrainingSettings = PretrainingSettings()
    categories: CategorySettings = CategorySettings()
    scale: ScaleSettings = ScaleSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @property
    def estimates_count(self) -> bool:
        return self.categories.count == "auto"

    @property
    def category_count(self) -> int:
        if not isinstance(self.categories.count, int):
            raise InputError("Say how many categories to find, with --categories K.")
        return self.categories.count

    @property
    def masks_tokens(self) -> bool:
        """Return whether pre-training includes masked language modelling."""
        has_tokens = self.encoder.train == "backbone"
        return has_tokens and self.pretraining.epochs > 0 and self.pretraining.masked_share > 0

    @property
    def clustered_rows(self) -> int:
        return max(self.categories.sample_rows, SAMPLE_ROWS_PER_CATEGORY * self.category_count)

    def batch_rows(self, rows: int) -> int:
        """Return the global batch size for a corpus of `rows` texts.

        The automatic one is rows ÷ 30, from 8 to 256. From there it doubles, up to 4,096, while a
        worker has at most 256 rows of it and an epoch keeps 200 steps.
        """
        if self.training.batch_size:
            return self.training.batch_size
        batch = max(MIN_AUTO_BATCH, min(rows // AUTO_STEPS_PER_EPOCH, MAX_AUTO_BATCH))
        shared = MAX_AUTO_BATCH * (self.runtime.workers or 1)
        while 2 * batch <= min(shared, rows // SHARED_STEPS_PER_EPOCH, MAX_SHARED_BATCH):
            batch *= 2
        return batch

    def learning_rate_scale(self, rows: int) -> float:
        """Return the factor by which the batch for `rows` texts raises the learning rates."""
        base = self._base_batch_rows(rows)
        return math.sqrt(max(1, self.batch_rows(rows) / base)) if base else 1.0

    def _base_batch_rows(self, rows: int) -> int | None:
        has_grown = self.training.batch_size is None and self.batch_rows(rows) > MAX_AUTO_BATCH
        return self.training.base_batch_size or (MAX_AUTO_BATCH if has_grown else None)

    def neighbor_count(self, rows: int) -> int:
        """Return k for a corpus of `rows` texts, where a row has at most rows − 1 neighbours."""
        queued = min(rows, self.scale.round_rows or rows) if self.is_large(rows) else rows
        k = self.neighbors.k or min(round(queued / self.category_count), MAX_AUTO_NEIGHBORS)
        return max(1, min(k, rows - 1))

    def is_large(self, rows: int) -> bool:
        """Say whether a corpus of `rows` texts trains in rounds, with sampling."""
        return self.scale.exact_rows is not None and rows > self.scale.exact_rows

    def round_count(self, rows: int) -> int:
        """Return the number of rounds in an epoch over `rows` texts."""
        if not self.is_large(rows):
            return 1
        automatic = self.category_count * max(self.neighbor_count(rows), MAX_AUTO_NEIGHBORS)
        most = math.ceil(rows / self.batch_rows(rows)) // MIN_STEPS_PER_ROUND
        return max(1, min(round(rows / (self.scale.round_rows or automatic)), most))

    def resolved(self, rows: int) -> Self:
        """Return a copy with k and the batch fixed for `rows` texts, as a run stores it."""
        batch = {BATCH_SIZE: self.batch_rows(rows), BASE_BATCH_SIZE: self._base_batch_rows(rows)}
        settings = self.updated(batch)
        if self.estimates_count and self.neighbors.k is None:  # Only the workers can tell.
            return settings
        return settings.updated({"neighbors.k": self.neighbor_count(rows)})

    def rescaled(self, rows: int, new_rows: int) -> Self:
        """Return a copy for a corpus of another size, where k keeps its ratio to the automatic."""
        if self.neighbors.k is None:
            return self.resolved(new_rows)
        old, new = (min(n / self.category_count, MAX_AUTO_NEIGHBORS) for n in (rows, new_rows))
        k = max(1, round(self.neighbors.k * new / old))
        return self.updated({"neighbors.k": k}).resolved(new_rows)

    def differences(self, other: "Settings") -> list[str]:
        """List how `other`, which is "here", differs as an experiment from this one "there"."""
        old, new = self.flat(), other.flat()
        return [
            f"{key} is {json.dumps(old.get(key))} there and {json.dumps(new.get(key))} here"
            for key in old | new
            if old.get(key) != new.get(key) and not key.startswith("runtime.")
        ]

    def flat(self) -> dict[str, Any]:
        """Return every setting by its dotted name."""
        return flatten(self.model_dump(mode="json"))

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy, with settings replaced by dotted name."""
        values = self.flat()
        for key in changes:
            if key not in values and key.rpartition(".")[0] != OPTIONS:  # The plugin checks those.
                raise InputError(_unknown_setting(key, values))
        if changes.get("loss.plugin", self.loss.plugin) != self.loss.plugin:
            values = {key: v for key, v in values.items() if not key.startswith(OPTIONS)}
        nested: dict[str, Any] = {}
        for key, value in {**values, **changes}.items():
            *sections, name = key.split(".")
            functools.reduce(lambda at, s: at.setdefault(s, {}), sections, nested)[name] = value
        try:
            return self.model_validate(nested)
        except ValidationError as error:
            problem = error.errors()[0]
            path = ".".join(map(str, problem["loc"]))  # It may go on, into a list or a union.
            key = next(key for key in {**values, **changes} if f"{path}.".startswith(f"{key}."))
            raise InputError(
                f"The setting {key} cannot be {problem['input']!r}. {problem['msg']}."
            ) from None

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _unknown_setting(key: str, known: Iterable[str]) -> str:
    names = list(known)
    close = [name for name in names if name.endswith(f".{key}")][:1]
    close += [name for name in names if name.startswith(f"{key}.")]
    close = close or difflib.get_close_matches(key, names, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(names)}."
    return f"There is no setting {key!r}. {hint}"
