"""One text through a loaded model, and many through the server.

    python -m benchmarks.serving RUN DATA

DATA holds test.parquet. The clients share the machine with the server, and send one text a request.
The server is compared with the model called directly in batches of 32. Prints two JSON lines.
"""

import argparse
import asyncio
import itertools
import json
import re
import signal
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers
from pyarrow import parquet as pq

import star_dist
from benchmarks.commands import COMMAND
from tests.servers import free_port

SINGLE_TEXTS, SECONDS, TURNS, CLIENTS = 500, 3, 3, 32


def single(run: Path, model: star_dist.Model, texts: list[str]) -> dict:
    """Time the model and the bare encoder in turns. That is the tokenizer and the transformer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model/backbone")
    encoder = transformers.AutoModel.from_pretrained(run / "model/backbone")

    @torch.no_grad()
    def bare(texts: list[str]) -> None:
        encoder(**tokenizer(texts, return_tensors="pt"))

    sides, seconds = {"model": model.predict, "bare": bare}, defaultdict(list)
    for text, (name, side) in itertools.product(texts[:SINGLE_TEXTS], sides.items()):
        started = time.perf_counter()
        side([text])
        seconds[name].append(time.perf_counter() - started)
    ms = {f"{name}_ms": round(1000 * np.median(own), 2) for name, own in seconds.items()}
    return {**ms, "ratio": round(ms["model_ms"] / ms["bare_ms"], 2)}


async def through_server(port: int, texts: list[str], clients: int, seconds: float) -> float:
    """Return texts a second when each client sends one text, awaits the answer, and repeats.

    The clients write HTTP by hand, because a full client would take CPU time from the server.
    """
    stream, started = itertools.cycle(texts), time.perf_counter()

    async def client() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        answered = 0
        while time.perf_counter() < started + seconds:
            body = json.dumps({"texts": [next(stream)]}).encode()
            writer.write(
                b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            reply = await reader.readexactly(
                int(re.findall(rb"(?i)content-length: (\d+)", head)[0])
            )
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"The server refused a request: {head + reply!r}")
            answered += 1
        writer.close()
        return answered

    counts = await asyncio.gather(*(client() for _ in range(clients)))
    return sum(counts) / (time.perf_counter() - started)


def directly(model: star_dist.Model, texts: list[str], seconds: float) -> float:
    """Return texts a second when the model is called with as many texts as there are clients."""
    stream, started, answered = itertools.cycle(texts), time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        model.predict(list(itertools.islice(stream, CLIENTS)))
        answered += CLIENTS
    return answered / (time.perf_counter() - started)


def served(run: Path, model: star_dist.Model, texts: list[str]) -> dict:
    """Time the model and the server in turns, and take the median of each."""
    port, rates = free_port(), defaultdict(list)
    with subprocess.Popen([*COMMAND, "serve", run, f"--port={port}"], stdout=-1) as server:
        try:
            server.stdout.readline()
            asyncio.run(through_server(port, texts, CLIENTS, seconds=1))  # This warms it up.
            for _ in range(TURNS):
                rates["direct"].append(directly(model, texts, SECONDS))
                rates["clients"].append(asyncio.run(through_server(port, texts, CLIENTS, SECONDS)))
                rates["one_client"].append(asyncio.run(through_server(port, texts, 1, seconds=1)))
        finally:
            server.send_signal(signal.SIGTERM)
    medians = {name: round(np.median(own), 1) for name, own in rates.items()}
    return {"texts_per_second": medians, "ratio": round(medians["clients"] / medians["direct"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    texts = pq.read_table(options.data / "test.parquet")["text"].to_pylist()
    texts = np.random.default_rng(0).permutation(texts).tolist()
    model = star_dist.load(options.run)
    print(json.dumps(single(options.run, model, texts)), flush=True)
    print(json.dumps(served(options.run, model, texts)))


if __name__ == "__main__":
    main()
