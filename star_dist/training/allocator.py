"""The C allocator's settings in the processes that do the arithmetic."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED_BYTES = 32 * 2**20  # glibc's limit
KEPT_BYTES = 256 * 2**20


def keep_freed_memory() -> None:
    """glibc would hand a step's tensors back to the kernel, and fault them in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
