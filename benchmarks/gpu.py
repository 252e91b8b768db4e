"""On a GPU: check a step against the CPU's, and time BERT-base against the baseline.

    python -m benchmarks.gpu DATA [--encoder NAME|FOLDER] [--compile]

It needs no Ray or FAISS, and with a folder as the encoder no network. The encoder gives the check
its model, and the timing its tokenizer: BERT-base gets random weights, which run as fast.
"""

import argparse
import copy
import json
import sys
from pathlib import Path

import torch
import transformers

from benchmarks.loss import keep_allocator_warm
from benchmarks.steps import Sides, compare
from star_dist.config import Settings
from star_dist.encoders.backbone import Backbone
from star_dist.encoders.pooling import Pooling
from star_dist.queue.exact import QueueShard
from star_dist.recipes import load_recipe
from star_dist.training.learner import Learner
from star_dist.training.loading import load_step

CPU = torch.device("cpu")
LOWEST_COSINE = {"fp32": 0.9999, "bf16": 0.98}


def gradient_cosines(sides: Sides) -> dict[str, float]:
    """Between a step's gradient on the device and on the CPU in fp32, without noise."""

    def gradient(device: torch.device, precision: str) -> torch.Tensor:
        settings = sides.settings.updated({"training.precision": precision})
        learner = Learner(copy.deepcopy(sides.learner.objective), settings, device)
        learner.objective.eval()
        rows = torch.arange(sides.shard.corpus_rows).numpy()
        step = load_step(sides.shard, sides.batches()[0], rows, sides.positives, device)
        queue = QueueShard(sides.queue.keys.to(device), 0, settings.runtime.loss_memory_mb)
        learner.backward(step, queue, sides.weights.to(device))
        return torch.cat([w.grad.flatten() for w in learner.weights.values()]).cpu().double()

    expected = gradient(CPU, "fp32")
    return {
        precision: torch.cosine_similarity(gradient(sides.device, precision), expected, 0).item()
        for precision in LOWEST_COSINE
    }


def random_bert(tokenizer: object, settings: Settings, layers: int) -> Backbone:
    config = transformers.BertConfig(vocab_size=len(tokenizer), num_hidden_layers=layers)
    pooling = Pooling("cls", config.hidden_size, [])
    return Backbone(
        transformers.AutoModel.from_config(config), tokenizer, pooling, settings.encoder
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder", default=Settings().encoder.name)
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 32])
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--device", default="cuda", help="cpu tries the script out")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args(arguments)
    device, settings = torch.device(options.device), load_recipe("finetune")
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU.")
    keep_allocator_warm()

    backbone = Backbone.load(options.encoder, settings.encoder)
    cosines = gradient_cosines(Sides(options.data, backbone, settings, device))
    name = torch.cuda.get_device_name() if device.type == "cuda" else "cpu"
    print(json.dumps({"device": name, "gradient_cosine": cosines}), flush=True)
    if not all(cosines[precision] >= lowest for precision, lowest in LOWEST_COSINE.items()):
        sys.exit("The device's gradient differs from the CPU's.")

    for tokens in options.tokens:
        chosen = settings.updated(
            {"encoder.max_tokens": tokens, "runtime.compile": options.compile}
        )
        bert = random_bert(backbone.tokenizer, chosen, options.layers)
        sides = Sides(options.data, bert, chosen, device)
        result = compare(sides, 3, options.steps, baseline_steps=max(1, options.steps // 4))
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
