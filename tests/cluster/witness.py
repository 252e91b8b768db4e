"""A loss that leaves a file each time that it is built in a trial's actor, named by the process."""

import os
import uuid
from pathlib import Path

import psutil

from star_dist.losses.example import MarginLoss


class Witness(MarginLoss):
    def __init__(self, dimension: int, temperature: float, folder: str = "") -> None:
        super().__init__(dimension, temperature)
        title = psutil.Process().cmdline()[0]
        if title.startswith("ray::") and "RayTrainWorker" not in title:
            Path(folder, f"visit-{os.getpid()}-{uuid.uuid4().hex}").touch()
