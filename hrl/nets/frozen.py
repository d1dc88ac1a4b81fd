"""Frozen encoders, which turn images and sentences into vectors as an observation is read.

Everything after that sees only the vectors, so each frame or sentence is encoded once.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hrl.core import code
from hrl.core.device import working_device
from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array, EncoderConfig, Leaf
from hrl.nets import pretrained

TEXT_WIDTH = 128
"""The width of the features of `words` and `table`."""
BATCH, REMEMBERED = 32, 4096
"""The most frames of a dataset in one pass, and the most values whose features are remembered."""
SAME_FEATURES = 1e-3
"""The distance within which two vectors of features are of the same picture or sentence."""
FINGERPRINT = 8
Memo = dict[tuple[EncoderConfig, Any], Array]
"""The features of the values that have been seen, by encoder and by content."""
_latest: Memo = {}


def encoded(raw: Leaf, config: EncoderConfig) -> Leaf:
    """Return the leaf that holds the features of `raw`. This loads the encoder."""
    if Path(config.model).expanduser().is_dir() and config.model not in _BUILT_IN:
        config = config.model_copy(update={"model": str(Path(config.model).expanduser().resolve())})
    raw, path = raw.model_copy(update={"path": ()}), raw.path
    features = _probe(config, raw)
    fingerprint = tuple(features[:FINGERPRINT].tolist())
    return Leaf(path=path, shape=features.shape, raw=raw, encoder=config, fingerprint=fingerprint)


def encode(leaf: Leaf, values: Sequence[Any] | Array, memo: Memo | None = None) -> Array:
    """Return the features of N raw values, [N, leaf.size]. An empty sentence gives zeros.

    Rounding depends on what else is in a batch. So values are encoded one by one, and a value
    always gets the same features. With a `memo` of the caller's own, images go in batches.
    """
    assert leaf.raw is not None and leaf.encoder is not None
    check(leaf)
    if leaf.is_text:
        keys = values = [_sentence(x) for x in values]
    else:
        values = np.ascontiguousarray(values, leaf.raw.dtype).reshape(len(values), *leaf.raw.shape)
        keys = [(leaf.raw.shape, hashlib.blake2b(x.tobytes()).digest()) for x in values]
    known, size = (_latest, 1) if memo is None or leaf.is_text else (memo, BATCH)
    new = [*{x: i for i, x in enumerate(keys) if x and (leaf.encoder, x) not in known}.values()]
    for some in (new[first : first + size] for first in range(0, len(new), size)):
        features = _run(leaf.encoder, leaf.raw, [values[i] for i in some])
        known |= {(leaf.encoder, keys[i]): x for i, x in zip(some, features, strict=True)}
    rows = np.zeros((len(keys), leaf.size), np.float32)
    for row, key in zip(rows, keys, strict=True):
        if key:
            row[:] = known[leaf.encoder, key] = known.pop((leaf.encoder, key))  # now the newest
    while len(_latest) > REMEMBERED:
        del _latest[next(iter(_latest))]
    return rows


@functools.cache
def check(leaf: Leaf) -> None:
    """Load a leaf's encoder, and refuse it if it is not the one that the leaf was made with."""
    assert leaf.raw is not None and leaf.encoder is not None
    now, then = _probe(leaf.encoder, leaf.raw), np.array(leaf.fingerprint)
    if now.shape != leaf.shape or np.abs(now[:FINGERPRINT] - then).max() > 0.01 * abs(then).max():
        raise InputError(
            f"the encoder {leaf.encoder.model} gives other features than it did when this run was "
            "trained. Restore the weights that it had then."
        )


def words(sentences: Sequence[str]) -> Array:
    """Sum a fixed random vector for each word, and for each pair of neighbouring words."""
    rows = []
    for sentence in sentences:
        found = re.findall(r"\w+", sentence.casefold()) or [sentence]
        rows.append(table([*found, *map(" ".join, zip(found, found[1:], strict=False))]).sum(0))  # noqa: RUF007
    return np.array(rows) / np.linalg.norm(rows, axis=1, keepdims=True)


def table(sentences: Sequence[str]) -> Array:
    """Give each sentence an unrelated fixed vector, so that a network learns a row for each."""
    digests = [hashlib.shake_128(x.encode()).digest(TEXT_WIDTH // 8) for x in sentences]
    bits = np.unpackbits(np.array([[*x] for x in digests], np.uint8), axis=1)
    return (2.0 * bits - 1) / TEXT_WIDTH**0.5


_BUILT_IN = {"words": words, "table": table}


def _sentence(value: Any) -> str:
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str | None):
        raise InputError(f"a sentence was expected, but it is {value!r:.60}. Give a str, or None.")
    return value or ""


def _probe(config: EncoderConfig, raw: Leaf) -> Array:
    """The features of one fixed input, [width]."""
    noise = np.arange(raw.size).reshape(raw.shape) * 37 % 251
    return _run(config, raw, ["put the red ball down" if raw.is_text else noise.astype(raw.dtype)])[
        0
    ]


def _run(config: EncoderConfig, raw: Leaf, values: list[Any]) -> Array:
    try:
        with torch.no_grad():
            encoder = _load(config, raw, working_device())
            result = torch.as_tensor(encoder(values if raw.is_text else np.stack(values)))
            features = result.reshape(len(values), -1).float().cpu().numpy()
    except code.Missing:
        raise
    except Exception as error:
        why = str(error) if isinstance(error, InputError) else f"{describe(error):.400}"
        raise InputError(
            f"task.encoders: cannot encode {'text' if raw.is_text else list(raw.shape)} with "
            f"{config.model}: {why.rstrip('.')}. An encoder is a model's name on Hugging Face, its "
            "folder, file.py:name, or for text `words` or `table`."
        ) from error
    if not np.isfinite(features).all():
        raise InputError(f"task.encoders: {config.model} gave NaN or infinity.")
    return features


@functools.cache
@torch.random.fork_rng(devices=[])
def _load(config: EncoderConfig, raw: Leaf, device: torch.device) -> Callable[[Any], Any]:
    is_pretrained = config.model not in _BUILT_IN and ":" not in config.model
    if (config.size or config.grid) and (raw.is_text or not is_pretrained):
        raise InputError("`size` and `grid` are for pretrained models of images")
    if config.model in _BUILT_IN:
        if not raw.is_text:
            raise InputError("it is an encoder of text")
        return _BUILT_IN[config.model]
    if not is_pretrained:
        torch.default_generator.manual_seed(0)  # so that random weights are the same each time
        own = code.resolve(config.model)
        own = own() if isinstance(own, type) else own
        return own.eval() if isinstance(own, torch.nn.Module) else own
    if raw.is_text:
        return pretrained.text_model(config, device)
    return pretrained.image_model(config, raw, device)
