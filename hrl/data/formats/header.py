"""The metadata that hrl stores with every dataset that it writes, in any format."""

from collections.abc import Mapping
from typing import Any

from hrl.core.errors import InputError
from hrl.data.dataset import Stream

VERSION_KEY, VERSION = "hrl_format", 1
ORIGIN, HIDES_CUTS, AMBIGUOUS_ENDS = "hrl_origin", "hrl_hides_cuts", "hrl_ambiguous_ends"
KEYS = (VERSION_KEY, ORIGIN, HIDES_CUTS, AMBIGUOUS_ENDS)


def of(stream: Stream) -> dict[str, Any]:
    """Return the header to write. It records the source's ambiguities, for an env to resolve."""
    values = VERSION, stream.origin, not stream.shows_cuts, stream.ambiguous_ends
    return {key: value for key, value in zip(KEYS, values, strict=True) if value}


def check_version(header: Mapping[str, Any], name: str) -> None:
    if (version := int(header.get(VERSION_KEY, VERSION))) > VERSION:
        raise InputError(
            f"{name} has format {version}, and this hrl reads up to {VERSION}. Upgrade hrl."
        )


def apply(header: Mapping[str, Any], stream: Stream) -> Stream:
    """Set a stream's fields from a stored header. Its untrusted origin text is cleaned."""
    origin = " ".join(str(header.get(ORIGIN, "")).split())
    stream.origin = "".join(filter(str.isprintable, origin))[:500]
    stream.written_by_hrl = VERSION_KEY in header
    stream.shows_cuts &= not header.get(HIDES_CUTS)
    stream.ambiguous_ends |= bool(header.get(AMBIGUOUS_ENDS))
    return stream
