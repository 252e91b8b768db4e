"""How a process of our own manages memory and threads. A program that calls us keeps its way."""

import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED_BYTES = 32 * 2**20  # This is glibc's limit.
KEPT_BYTES = 256 * 2**20
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def tune_memory_management() -> None:
    """Call this before importing the heavy libraries.

    Python would search their millions of objects for cycles again and again while they load. And
    glibc would hand a step's tensors back to the kernel, only to fault them in at the next step.
    OpenMP's idle threads would spin, on the very cores that a busy machine's others wait for.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


def return_free_memory() -> None:
    """Hand the holes in the heaps back to the kernel.

    glibc keeps up to eight heaps for each core, and in a process with as many threads as Ray's,
    each new thread fills another.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
