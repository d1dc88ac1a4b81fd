"""The dataset that a config names."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hrl.config import ogbench_files
from hrl.config.run import Settings
from hrl.core import code
from hrl.core.errors import InputError, describe
from hrl.data import formats
from hrl.data.dataset import Dataset, Stream, columns_of, stream_of


@contextlib.contextmanager
def open_dataset(config: Settings) -> Iterator[Stream | None]:
    """The run's dataset after `data.transform`, or None if it has none."""
    if not config.dataset:
        yield None
        return
    ogbench_files.fetch_if_missing(config.env, Path(config.dataset))
    with formats.opened(Path(config.dataset)) as stream:
        yield transformed(ogbench_files.fitted(stream, config.env), config.data.transform)


def transformed(stream: Stream, name: str | None) -> Stream:
    """`stream` with the function called `name` applied to each piece."""
    if name is None:
        return stream
    function, title = code.resolve(name), f"{stream.name} after data.transform"

    def pieces() -> Iterator[Dataset]:
        for piece, _ in stream:
            lengths = piece.lengths.copy()
            try:
                changed = function(piece)
            except Exception as error:
                raise InputError(f"data.transform ({name}) failed: {describe(error)}.") from error
            if not isinstance(changed, Dataset) or not np.array_equal(changed.lengths, lengths):
                raise InputError(
                    f"data.transform ({name}) must return an hrl.Dataset with the same `lengths`. "
                    "To drop steps, write a new file with hrl.save_dataset."
                )
            columns = {key: np.asarray(x) for key, x in columns_of(changed).items()}
            yield from stream_of(columns, title, stream.format).pieces()

    return dataclasses.replace(stream, pieces=pieces, action_space=None)
