"""The command's messages, reworded for callers who have keywords in place of flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from star_dist.api.data import PREFIX, SHOWN_AS
from star_dist.errors import StarDistError
from star_dist.progress import Progress
from star_dist.storage import without_secrets

KEYWORDS = {
    "--from": "start_from",
    "--no-coarse": "coarse=None",
    "--no-prune": "prune=False",
    "--no-quotes": "quotes=False",
    "--set": "the setting",
    "--verbose": "verbose=True",
}
"""The flags that have no keyword of the same name."""
FLAG = re.compile(rf"(?<!\S)({'|'.join(KEYWORDS)})(?![\w-])")
HIDDEN_FILE = re.compile(rf"^.*/{re.escape(PREFIX)}\w+\.parquet")
"""A notice about rows from memory starts with the file that they were written to."""


def reworded(message: str) -> str:
    return FLAG.sub(lambda flag: KEYWORDS[flag[1]], without_secrets(message))


@contextmanager
def rewording_errors() -> Iterator[None]:
    """Reword the errors of a block, or of a function that this decorates."""
    try:
        yield
    except StarDistError as error:
        error.args = (reworded(str(error)),)
        raise


class PythonProgress(Progress):
    """Progress whose notices are reworded."""

    def notice(self, text: str) -> None:
        super().notice(reworded(HIDDEN_FILE.sub(SHOWN_AS.capitalize(), text)))
