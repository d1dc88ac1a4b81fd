"""Types for sizes in configs. Their upper limits catch a typo before it exhausts the memory."""

from typing import Annotated

import pydantic

MAX_WEIGHTS = 200_000_000
"""The most weights in one network or one ensemble."""
MAX_ACTIVATIONS = 1_000_000_000
"""The limit on hidden units times batch rows in one update."""
MAX_RATE = 10_000

Rows = Annotated[int, pydantic.Field(gt=0, le=2**20)]
"""A batch size, or another number of samples that are processed at once."""
Count = Annotated[int, pydantic.Field(gt=0, le=1024)]
"""A number of networks, proposals or repeats."""
Width = Annotated[int, pydantic.Field(gt=0, le=2**16)]
"""The size of a layer or a vector."""
Span = Annotated[int, pydantic.Field(gt=0, le=2**16)]
"""A number of consecutive steps, as in an n-step return or a window."""
Widths = Annotated[tuple[Width, ...], pydantic.Field(max_length=1024)]
Rate = Annotated[float, pydantic.Field(gt=0, le=MAX_RATE)]
"""A number of gradient steps per transition."""
