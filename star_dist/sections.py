"""The sections of the settings: each setting's type, limits and default."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
PoolingMode = Literal["mean", "cls", "max", "last"]
Tracker = Literal["mlflow", "wandb", "tensorboard"]

MAX_AUTO_EPOCHS = 8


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
    date_order: Literal["auto", "day-first", "month-first", "year-first"] = "auto"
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
    """Read the notices that differ only in names and numbers without their dates, ids and names."""
    non_answers: bool = True
    """Set apart texts such as "n/a" and "no comment", as rows with no text are."""
    several: bool = False
    """Read each text whole, passage by passage, and find every category that it mentions."""


class EncoderSettings(Section):
    name: Annotated[str, Field(min_length=1)] = "sentence-transformers/all-MiniLM-L6-v2"
    """A Hugging Face model, a folder that holds one, or the server's name for a model."""
    url: Annotated[str, Field(min_length=1)] | None = None
    """An OpenAI-compatible /v1, which embeds the texts with the model `name`."""
    by_language: bool = True
    """Take a multilingual model instead, if many texts are not English. Setting `name` ends it."""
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
    precision: Literal["auto", "fp32", "int8"] = "auto"
    """How a frozen model multiplies on a CPU. A large corpus takes int8, if that changes little."""
    momentum: Share = 0.99
    """m in θ_k ← m·θ_k + (1−m)·θ."""
    adapter_dimension: Count | None = 128
    """The adapter starts from this many principal components. None starts from the whole vector."""
    adapter_width: Count = 256
    adapter_dropout: Share = 0.3
    words: bool = True
    """Let the adapter learn a vector for each word that texts share."""
    token_replacement: Share = 0.2
    """The share of a query's tokens swapped for random ones, when the backbone trains."""
    train_word_embeddings: bool = False


class LossSettings(Section):
    temperature: Positive = 0.12
    """τ in Eq. 4."""
    gamma: NonNegative = 0.05
    """γ, the weight of the divergence term."""
    base: Annotated[float, Field(ge=1)] = 10.0
    """B, or its starting value if it trains."""
    train_base: bool = True
    coarse_weight: NonNegative = 0.0
    """The weight of the coarse cross-entropy."""
    gaussian_dimension: Count = 16
    plugin: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """A class, as module:name, that takes the place of STAR's loss."""
    options: dict[str, bool | int | float | str | None] = {}
    """The plugin's own settings."""


class NeighborSettings(Section):
    method: Literal["down", "dna", "ppnet"] = "down"
    """Where the keys and the positives come from."""
    same_coarse: bool = True
    """Leave out DOWN's neighbours that have another coarse label."""
    k: Count | None = None
    """None takes rows ÷ categories, at most 250. An adapter takes two thirds, at most 120."""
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
    epochs: Annotated[int, Field(ge=0)] | None = None
    """None takes 8, and fewer for a large corpus."""
    schedule_epochs: Count | None = None
    """The rates rise and fall as they would in a run of this many epochs, if that is more."""
    batch_size: Count | None = None
    """Rows in a step, over all workers. None suits the corpus and the number of workers."""
    base_batch_size: Count | None = None
    """A larger batch than this multiplies the learning rates by the square root of the ratio.

    None takes 256 for an automatic batch, and leaves the rates of a given batch as they are.
    """
    learning_rate: Positive = 1e-3
    """The peak rate of the encoder and the coarse classifier."""
    word_learning_rate: Positive = 0.6
    """The peak rate of an adapter's words, which move by Adagrad."""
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
    """It applies to training alone, and not to assigning categories."""

    @property
    def epoch_count(self) -> int:
        """Return the epochs, which are the most automatic ones until they are resolved."""
        return MAX_AUTO_EPOCHS if self.epochs is None else self.epochs


class CategorySettings(Section):
    count: Count | Literal["auto"] | None = None
    """K. It has no default."""
    themes: Count | None = None
    """Group the categories into this many themes."""
    clustering: Literal["per_coarse", "flat"] = "per_coarse"
    """Split K among the coarse labels, or run the paper's one k-means over all rows."""
    start: Literal["ward", "random"] = "ward"
    """Where k-means starts. With no labels, only refining to even sizes goes by this."""
    refine: bool = True
    """Also go by the untrained embeddings and the words, and assign by a linear head."""
    sizes: Literal["auto", "even", "uneven"] = "auto"
    """What refining assumes of the categories' sizes."""
    restarts: Count = 10
    """The number of tries of each k-means that starts at random."""
    sample_rows: Count = 50_000
    """The categories come from about this many rows, and from more where they are many."""


class ScaleSettings(Section):
    distinct: bool = True
    """Train on one copy of each text and label. Every row is still assigned."""
    exact_rows: Annotated[int, Field(ge=0)] | None = 5000
    """The settings below apply to corpora with more texts than this, or with None never."""
    round_rows: Annotated[int, Field(ge=2)] | None = None
    """Rows that share a queue. None takes K × k, with k counted as at least 250."""
    keys: Count | None = 512
    """Random keys in a step's denominators. None takes the exact loss over the round."""
    positives: Count = 8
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
