"""One text through a loaded model, and many through the server.

    python -m benchmarks.serving RUN DATA

DATA holds test.parquet. The clients share the machine with the server. Prints two JSON lines.
"""

import argparse
import asyncio
import itertools
import json
import signal
import subprocess
import time
from collections import Counter, defaultdict
from pathlib import Path

import aiohttp
import numpy as np
import torch
import transformers
from pyarrow import parquet as pq

import star_dist
from benchmarks.commands import COMMAND
from tests.servers import free_port

SINGLE_TEXTS, SECONDS, TURNS = 500, 8, 2


def single(run: Path, texts: list[str]) -> dict:
    """The bare encoder is the tokenizer and the transformer, with no pooling. They take turns."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model/backbone")
    encoder = transformers.AutoModel.from_pretrained(run / "model/backbone")

    @torch.no_grad()
    def bare(texts: list[str]) -> None:
        encoder(**tokenizer(texts, return_tensors="pt"))

    sides, seconds = {"model": star_dist.load(run).predict, "bare": bare}, defaultdict(list)
    for text, (name, side) in itertools.product(texts[:SINGLE_TEXTS], sides.items()):
        started = time.perf_counter()
        side([text])
        seconds[name].append(time.perf_counter() - started)
    ms = {f"{name}_ms": round(1000 * np.median(own), 2) for name, own in seconds.items()}
    return {**ms, "ratio": round(ms["model_ms"] / ms["bare_ms"], 2)}


async def statuses(url: str, texts: list[str], clients: int, seconds: float) -> Counter[int]:
    """Each client sends one text, waits for the answer, and sends the next."""
    counts, stream, end = Counter[int](), itertools.cycle(texts), time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        while time.perf_counter() < end:
            async with session.post(url, json={"texts": [next(stream)]}) as reply:
                await reply.read()
                counts[reply.status] += reply.status != 200 or time.perf_counter() < end

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return counts


def served(run: Path, texts: list[str]) -> dict:
    port, counts = free_port(), {1: Counter[int](), 32: Counter[int]()}
    url = f"http://127.0.0.1:{port}/predict"
    with subprocess.Popen([*COMMAND, "serve", run, f"--port={port}"], stdout=-1) as server:
        try:
            server.stdout.readline()
            asyncio.run(statuses(url, texts, 32, seconds=2))  # To warm up.
            for _, clients in itertools.product(range(TURNS), counts):
                counts[clients] += asyncio.run(statuses(url, texts, clients, SECONDS))
        finally:
            server.send_signal(signal.SIGTERM)
    rates = {clients: round(own[200] / SECONDS / TURNS, 1) for clients, own in counts.items()}
    errors = sum(own.total() - own[200] for own in counts.values())
    return {"requests_per_second": rates, "ratio": round(rates[32] / rates[1], 2), "errors": errors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    texts = pq.read_table(options.data / "test.parquet")["text"].to_pylist()
    texts = np.random.default_rng(0).permutation(texts).tolist()
    print(json.dumps(single(options.run, texts)), flush=True)
    print(json.dumps(served(options.run, texts)))


if __name__ == "__main__":
    main()
