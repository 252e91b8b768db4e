"""Small encoders, small corpora, small runs, and the slow twin of the loss."""

import csv
import json
import string
from importlib import resources
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch.distributions import Normal, kl_divergence

from star_dist import operations
from star_dist.categories.catalog import Catalog
from star_dist.config import Settings
from star_dist.corpus.shard import Shard, slot_range
from star_dist.corpus.writer import write_parquet
from star_dist.encoders.adapter import Adapter
from star_dist.model.predictor import save_model
from star_dist.progress import Progress
from star_dist.queue.torch_search import TorchSearch
from star_dist.run.embedded import Embedded
from star_dist.run.folder import RunFolder
from star_dist.run.prepared import Prepared
from star_dist.run.records import DataRecord, RunRecord
from star_dist.run.texts import Texts
from star_dist.sizes import resolve
from star_dist.storage import Location
from star_dist.training.loop import Callbacks, seed_torch
from star_dist.training.pretraining import Pretraining
from star_dist.training.star import StarTraining

CPU = torch.device("cpu")
DEMO = resources.files("star_dist") / "demo/messages.csv"
RELEASED = Path(__file__).parent / "released"
SMALL = {"categories__count": 6, "training__epochs": 4, "training__batch_size": 16}
IN_ROUNDS = {"scale__exact_rows": 0, "scale__round_rows": 125, "scale__keys": 32}
MARGIN_LOSS = "star_dist.losses.example:MarginLoss"
WORDS = ["card", "parcel", "app", "account", "my", "the", "invoice", "password"]


def configured(**changes):
    """Settings with changes written as section__name."""
    return Settings().updated({key.replace("__", "."): value for key, value in changes.items()})


def demo_rows():
    with DEMO.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def save_tiny_encoder(folder, model_type="bert", **config):
    """A random one-layer model of width 16, with a tokenizer that spells most words out."""
    import transformers

    letters = list(string.ascii_lowercase)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters]
    tokens += [f"##{letter}" for letter in letters]
    tokenizer = transformers.BertTokenizer({token: i for i, token in enumerate(tokens)})
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    options = {"intermediate_size": 32, "max_position_embeddings": 48, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokens), **{**sizes, **options, **config}
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_masked_model(folder, model_type="bert"):
    """A tiny model as it is `published` with a head, and what preparing keeps of it in `head`."""
    import transformers

    from star_dist.encoders.masked import save_with_head

    published = save_tiny_encoder(folder / "published", model_type)
    config = transformers.AutoConfig.from_pretrained(published)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(published)
    save_with_head(str(published), folder / "head")
    return folder


def write_run(folder):
    """A finished run of the demo with an untrained adapter, made by `recut`, so without Ray."""
    from star_dist.encoders.backbone import Backbone

    rows, source = demo_rows(), RunFolder(Location.parse(folder / "source"))
    settings = configured(categories__count=4, encoder__max_tokens=64)
    backbone = Backbone.load(settings.encoder.name, settings.encoder)
    backbone.save(folder / "backbone")
    texts, numbers = [row["text"] for row in rows], np.arange(len(rows))
    labels, codes, counts = np.unique([row["coarse"] for row in rows], False, True, True)
    torch.manual_seed(0)
    adapter = Adapter(backbone.dimension, settings.encoder.adapter_width)
    torch.nn.init.normal_(adapter.output.weight, std=0.01)
    untrained, lengths = backbone.inputs(texts, frozen=True)
    vectors = adapter.embed(untrained, lengths).numpy()
    catalog = Catalog.numbered(vectors[:4], np.arange(4), labels.tolist())
    save_model(source.model, adapter, catalog, settings, Prepared(Location.parse(folder)))
    kept = Embedded(source.embeddings)
    kept.write_vectors(0, np.hstack([vectors, untrained]), codes, backbone.dimension)
    sources = {"slot": numbers, "row": numbers, "text": texts, "cleaned": texts}
    kept.write_rows(0, [pa.record_batch(sources)], [])
    Texts(source.texts).write(pa.table({"row": numbers, "text": texts, "coarse": labels[codes]}))
    table = catalog.assign(vectors).add_column(0, "row", [numbers])
    write_parquet(source.found.assignments / "rows-000000000000.parquet", [table])
    source.save_metrics([{"epoch": n, "loss": 1 / n, "score": n / 4} for n in (1, 2, 3)])
    coarse = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    counted = {"rows": len(rows), "skipped": 0, "unlabelled": 0, "coarse": coarse}
    data = DataRecord(files=[str(DEMO)], fingerprint="", **counted)
    source.save_record(RunRecord(settings=resolve(settings, len(rows)), data=data, finished=True))
    operations.recut(str(source.root), str(folder / "run"), 12, Progress())
    return folder / "run"


def edit_names(run, changes):
    """Set cells of names.csv, given by id and then by column."""
    with (run / "names.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row | changes.get(int(row["id"]), {}) for row in csv.DictReader(file)]
    with (run / "names.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({column: 0 for row in rows for column in row}))
        writer.writeheader()
        writer.writerows(rows)


def categories_of(run):
    return {entry["id"]: entry for entry in json.loads((run / "categories.json").read_bytes())}


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def blobs(rows, dimension=16, categories=6, noise=0.15, seed=0):
    """Unit vectors around random centres, their coarse labels (two centres each) and fine ones."""
    random = np.random.default_rng(seed)
    fine = random.permutation(rows) % categories
    centres = unit(random.normal(size=(categories, dimension)))
    vectors = unit(centres[fine] + noise * random.normal(size=(rows, dimension)))
    return vectors.astype(np.float32), (fine // 2).astype(np.int32), fine


def shard_of(inputs, labels, lengths=None, rank=0, world_size=1):
    slots = slot_range(len(inputs), rank, world_size)
    own = slice(slots.start, slots.stop)
    lengths = np.full(len(inputs), inputs.shape[1]) if lengths is None else lengths
    return Shard(slots, len(inputs), inputs[own], lengths[own], labels[own])


def on_vectors(vectors, labels, device=CPU, **changes):
    seed_torch(0)
    encoder = Adapter(vectors.shape[1], 64, 0.2)
    settings, shard = configured(**{**SMALL, **changes}), shard_of(vectors, labels)
    return StarTraining(settings, encoder, shard, labels.max() + 1, TorchSearch(device), device)


def on_texts(folder, **changes):
    from star_dist.encoders.backbone import Backbone

    settings = configured(**{**SMALL, **changes})
    backbone = Backbone.load(folder, settings.encoder)
    backbone.freeze_for_training(settings.encoder.train_word_embeddings)
    tokens, lengths = backbone.tokenize([row["text"] for row in demo_rows()[:50]])
    shard = shard_of(tokens, np.arange(50) % 3, lengths)
    return StarTraining(settings, backbone, shard, 3, TorchSearch(CPU), CPU)


def pretraining_on_texts(folder, rank=0, world_size=1, **changes):
    from star_dist.encoders.backbone import Backbone
    from star_dist.encoders.masked import MaskedLanguageModel

    chosen = {"pretraining__epochs": 4, "training__precision": "fp32"}
    settings = configured(**{**SMALL, **chosen, **changes})
    backbone = Backbone.load(folder / "published", settings.encoder)
    backbone.freeze_for_training(train_word_embeddings=True)
    tokens, lengths = backbone.tokenize([row["text"] for row in demo_rows()[:50]])
    shard = shard_of(tokens, np.arange(50) // 13, lengths, rank, world_size)
    masked = MaskedLanguageModel(backbone, folder / "head", settings.pretraining.masked_share)
    return Pretraining(settings, backbone, masked, shard, 4, CPU)


class Steps(Callbacks):
    """Notes each step, and presses Ctrl-C after one of them."""

    def __init__(self, stop_after=None):
        self.stop_after, self.done = stop_after, []

    def on_step(self, done, total):
        self.done.append(done)
        if done == self.stop_after:
            raise KeyboardInterrupt


def naive_divergence(heads, queries, keys):
    """The mean of both KL directions by torch.distributions, with the heads applied by hand."""

    def gaussians(embeddings):
        output = embeddings.clamp(min=0) @ heads.linear.weight.T + heads.linear.bias
        mean, raw = output.split(output.shape[-1] // 2, dim=-1)
        return Normal(mean, (torch.nn.functional.elu(raw) + 1 + 1e-6).sqrt())

    p, q = gaussians(queries[:, None]), gaussians(keys[None])
    return (kl_divergence(p, q) + kl_divergence(q, p)).sum(-1) / 2


def naive_star_loss(star, queries, keys, positives, weights):
    """Eq. 4 as printed, a query at a time."""
    tau, base = star.settings.temperature, 1 + star.excess.exp()
    losses = []
    for query, own in zip(queries, positives, strict=True):
        d = naive_divergence(star.heads, query[None], keys)[0] if star.heads else 0 * keys[:, 0]
        by_divergence, by_cosine = (-d / tau).exp(), (keys @ query / tau).exp()
        first = (by_divergence[own] / by_divergence.sum()).log()
        second = (by_cosine[own] / (base**d * by_cosine).sum()).log()
        losses.append(-(weights * (star.settings.gamma * first + second)).sum())
    return torch.stack(losses)


def write_vectors(file, rows=240):
    """Write a corpus of vectors with six categories, which trains without loading an encoder."""
    vectors, labels, fine = blobs(rows)
    table = pa.table({"vec": list(vectors), "coarse": labels, "fine": fine})
    write_parquet(Location.parse(file), [table])
    return str(file)


class Recorded(Progress):
    """Keeps what it is told, and presses Ctrl-C after the epoch `stop_after`."""

    def __init__(self, stop_after=None):
        super().__init__()
        self.stop_after, self.lines = stop_after, []

    def notice(self, text):
        self.lines.append(text)
        super().notice(text)

    def epoch(self, metrics, epochs):
        if self.stop_after is not None and metrics["epoch"] >= self.stop_after:
            raise KeyboardInterrupt


def assert_same_predictions(predicted, saved):
    """Scores may differ in their last bits, since those depend on the other texts of a batch."""
    scores = ["similarity", "confidence"]
    assert predicted.drop(scores).equals(saved.drop(scores))
    for name in scores:
        np.testing.assert_allclose(predicted[name], saved[name], atol=1e-5)
