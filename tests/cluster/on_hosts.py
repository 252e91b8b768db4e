"""Run two fits on the head of three separate hosts, break their network, and save what they print.

python -m tests.cluster.on_hosts FOLDER
"""

import subprocess
import sys
import threading
from pathlib import Path

SECONDS_FOR_A_COMMAND = 600


def fit(folder, name, flags, faults):
    """Run each fault's command once the output has shown its cue, in the order given."""
    command = [sys.executable, "-m", "star_dist", "fit", *flags.split(), "--out", folder / name]
    command += ["--categories", "6", "--set", "training.batch_size=60"]
    with (
        (folder / f"{name}.log").open("w", buffering=1) as log,
        subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as driver,
    ):
        limit = threading.Timer(SECONDS_FOR_A_COMMAND, driver.kill)
        limit.daemon = True
        limit.start()
        for line in driver.stderr:
            log.write(line)
            if faults and faults[0][0] in line:
                subprocess.run(faults.pop(0)[1], shell=True, check=True)
        limit.cancel()


def isolate(state):
    """Isolated ports of a bridge reach all the others, but not each other."""
    return "; ".join(f"bridge link set dev node{n} isolated {state}" for n in "12")


def main(folder):
    flags = f"texts.csv --set encoder.name={folder / 'encoder'} --set training.epochs=1"
    fit(
        folder,
        "embedding",
        f"{flags} --workers 3",
        [("Embedding the texts", "ip link set node3 down")],
    )
    faults = [
        ("Epoch 1/", isolate("on")),
        ("could not reach each other", isolate("off")),
        ("Training...", "ip link set node2 down"),
    ]
    flags = "vectors.parquet --embedding vec --set training.epochs=30"
    fit(folder, "training", f"{flags} --workers 2", faults)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
