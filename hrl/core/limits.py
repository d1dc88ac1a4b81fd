"""Sizes in configs, with limits that refuse a slip of the finger before it eats the machine."""

from typing import Annotated

import pydantic

MAX_WEIGHTS = 200_000_000
"""In one network, or in one ensemble of them."""
MAX_ACTIVATIONS = 1_000_000_000
"""Hidden units times rows in one update."""
MAX_RATE = 10_000

Rows = Annotated[int, pydantic.Field(gt=0, le=2**20)]
"""How many rows or samples are handled at once."""
Count = Annotated[int, pydantic.Field(gt=0, le=1024)]
"""How many networks, proposals or repeats there are."""
Width = Annotated[int, pydantic.Field(gt=0, le=2**16)]
"""Of a layer or a vector."""
Span = Annotated[int, pydantic.Field(gt=0, le=2**16)]
"""How many steps ahead of a row are read with it."""
Widths = Annotated[tuple[Width, ...], pydantic.Field(max_length=1024)]
Rate = Annotated[float, pydantic.Field(gt=0, le=MAX_RATE)]
"""Updates for each transition."""
