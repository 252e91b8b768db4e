"""The demo's whole fit, against a process that only loads the encoder and embeds the same texts.

    python -m benchmarks.startup OUT [--repeats 3]

The two take turns, after one run of each to warm the disk's cache. The other process uses
transformers alone, with batches of similar length. Prints a JSON line.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from importlib import resources
from pathlib import Path

from benchmarks.commands import fit
from star_dist.sections import EncoderSettings

EMBED_ONLY = """
import csv, sys, torch, transformers
with open(sys.argv[2], encoding="utf-8") as file:
    texts = sorted((row["text"] for row in csv.DictReader(file)), key=len)
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.AutoModel.from_pretrained(sys.argv[1])
with torch.inference_mode():
    for first in range(0, len(texts), 32):
        batch = tokenizer(texts[first : first + 32], padding=True, return_tensors="pt")
        (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(dim=1)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    texts = Path(str(resources.files("star_dist") / "demo/messages.csv"))
    fits, bare = [], []
    for number in range(options.repeats + 1):
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", EMBED_ONLY, EncoderSettings().name, texts], check=True
        )
        bare.append(time.perf_counter() - started)
        fits.append(fit(texts, options.out / f"demo-{number}", 12))
    embedding = statistics.median(bare[1:])
    whole = statistics.median(result["seconds"] for result in fits[1:])
    memory = max(result["driver_peak_gb"] for result in fits)
    figures = {"embedding_seconds": embedding, "fit_seconds": whole, "ratio": whole / embedding}
    print(json.dumps({**{k: round(v, 2) for k, v in figures.items()}, "peak_gb": memory}))


if __name__ == "__main__":
    main()
