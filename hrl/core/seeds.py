"""Random streams. Each is spawned from the run's seed and a name, so none depends on another."""

import hashlib
import json


def spawn(seed: int, *name: str | int) -> int:
    """Return a 63-bit seed for the stream called `name`."""
    digest = hashlib.sha256(json.dumps([seed, *name]).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1
