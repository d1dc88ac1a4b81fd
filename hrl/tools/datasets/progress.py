"""Showing how many episodes have been recorded."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

LOG_EVERY = 30.0
"""The seconds between lines of progress, where standard error is not a terminal."""
Episode = TypeVar("Episode")
log = logging.getLogger("hrl")


def with_progress(episodes: Iterable[Episode], total: int | None) -> Iterator[Episode]:
    """Show a bar on a terminal. Elsewhere, log the first episode and every tenth of the total."""
    if sys.stderr.isatty():
        yield from tqdm(episodes, total=total, unit="episode", leave=False)
        return
    logged = time.monotonic()
    for count, episode in enumerate(episodes, 1):
        is_tenth = total is not None and count % max(total // 10, 1) == 0
        if count == 1 or is_tenth or time.monotonic() - logged > LOG_EVERY:
            logged = time.monotonic()
            log.info("episode %s%s", f"{count:,}", f"/{total:,}" if total else "")
        yield episode
