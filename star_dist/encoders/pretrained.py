"""Loading models with transformers: quietly, with no code from the hub, and with clear errors."""

import errno
import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import transformers
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import progress_bar_states

from star_dist.errors import InputError, StarDistError

# transformers fetches native code for these from the hub, whatever `use_kernels` says.
_TYPES_WITH_HUB_KERNELS = {"mra", "rwkv", "yoso"}
_QUANTIZATIONS_WITH_HUB_KERNELS = {
    "eetq",
    "fbgemm_fp8",
    "fp8",
    "gguf",
    "metal",
    "mxfp4",
    "mxfp8",
    "nvfp4",
}
# These say that a path is wrong. Any other error number is a failure of the machine.
_WRONG_PATH = {
    errno.EACCES,
    errno.EINVAL,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENODEV,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
}


def load_config(source: str, revision: str | None = None) -> Any:
    """Return a model's configuration, unless that model would run native code from the hub."""
    config = transformers.AutoConfig.from_pretrained(
        source, revision=revision, trust_remote_code=False
    )
    method = (getattr(config, "quantization_config", None) or {}).get("quant_method")
    if config.model_type in _TYPES_WITH_HUB_KERNELS or method in _QUANTIZATIONS_WITH_HUB_KERNELS:
        raise InputError(f"{method or config.model_type} needs native code from the model hub")
    return config


def load_model(auto: Any, source: str, config: Any, **options: Any) -> Any:
    """Load the weights with one of transformers' auto classes, to run on torch's own kernels."""
    return auto.from_pretrained(
        source,
        config=config,
        trust_remote_code=False,
        use_kernels=False,
        # A model's config.json can name a kernel on the hub for either of these.
        attn_implementation=None,
        experts_implementation=None,
        **options,
    )


@contextmanager
def explaining_failure(message: Callable[[str], str]) -> Iterator[None]:
    """Raise an InputError, with the `message` for its cause, if a model proves unusable.

    A lack of memory and an outage stay what they are, since another attempt may succeed.
    """
    try:
        yield
    except Exception as error:  # transformers has no one type for a model that it cannot use.
        if failure := _failure_of_the_machine(error):
            raise failure from None
        cause = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
        raise InputError(message(cause)) from None


def os_error_number(error: BaseException) -> int | None:
    """Return the error number, which safetensors and torch keep only as text."""
    found = re.search(r"(?:\(os error |^unable to (?:mmap|open) .*\()(\d+)\)", str(error))
    return int(found[1]) if found else getattr(error, "errno", None)


def _failure_of_the_machine(error: BaseException | None) -> BaseException | None:
    """Find it among the causes of `error`, as transformers wraps what it catches."""
    asked_hub = False
    while error is not None:
        if isinstance(error, MemoryError):
            return error
        if isinstance(error, RuntimeError) and re.search("allocate memory|out of mem", str(error)):
            return MemoryError(str(error))
        if isinstance(error, HfHubHTTPError):
            status = error.response.status_code
            if status == 429 or status >= 500:
                return StarDistError(f"The model hub answers with status {status}. Try later.")
        # On a machine with no network, a mistyped folder also ends in a failed connection.
        asked_hub |= isinstance(error, LocalEntryNotFoundError)
        asked_hub |= type(error).__module__.startswith("httpx")
        if not asked_hub and (number := os_error_number(error)) and number not in _WRONG_PATH:
            return error if isinstance(error, OSError) else OSError(number, str(error))
        error = error.__cause__ or error.__context__
    return None


class _Shared:
    """Holds a change to the process for as long as any thread is inside."""

    def __init__(self, change: Callable[[ExitStack], None]) -> None:
        self._change = change
        self._lock = threading.Lock()
        self._inside = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._change(self._undo)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


def _hide_warnings(undo: ExitStack) -> None:
    logger = transformers.logging.get_logger()
    undo.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.ERROR)


def _hide_progress_bars(undo: ExitStack) -> None:
    # transformers' switch also overwrites huggingface_hub's, and clears those of its groups.
    undo.callback(progress_bar_states.update, dict(progress_bar_states))
    undo.callback(progress_bar_states.clear)
    if transformers.logging.is_progress_bar_enabled():
        undo.callback(transformers.logging.enable_progress_bar)
    transformers.logging.disable_progress_bar()


no_warnings = _Shared(_hide_warnings)
no_progress_bars = _Shared(_hide_progress_bars)
