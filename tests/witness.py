"""A loss that leaves a file for each training, named by the actor and the process that ran it."""

import os
import uuid
from pathlib import Path

import psutil

from star_dist.losses.example import MarginLoss


class Witness(MarginLoss):
    def __init__(self, dimension: int, temperature: float, folder: str = "") -> None:
        super().__init__(dimension, temperature)
        actor = psutil.Process().cmdline()[0].partition("ray::")[2].partition(".")[0]
        Path(folder, f"{actor}-{os.getpid()}-{uuid.uuid4().hex}").touch()
