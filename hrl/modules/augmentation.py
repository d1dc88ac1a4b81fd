"""Image augmentation."""

import numpy as np
import pydantic
from numpy.lib.stride_tricks import sliding_window_view

from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Array, Layout
from hrl.roles import Stage
from hrl.roles.value_bounds import maintains_bounds


@register("random-shift")
class RandomShift(Stage):
    """Shifts images by a few pixels, and repeats their edges to fill the gap (arXiv 2004.13649).

    Unlike in the paper, all images of a transition move together, so that its motion and the
    offset to its goal stay true. A learner's further sets of goals are not shifted. Put it after
    any stage that compares goals.
    """

    class Config(ModuleConfig):
        pixels: pydantic.PositiveInt = 4
        """The largest shift in each direction."""

    config: Config

    def setup(self) -> None:
        spec = self.spec
        leaves = (*spec.state.leaves, *spec.pixels.leaves, *spec.goal.leaves)
        if not any(x.is_image for x in leaves):
            frozen = " A frozen encoder has already turned them into features." * bool(spec.encoded)
            raise self.refuse(f"needs images, and its level has none.{frozen} Remove it.")

    @maintains_bounds
    def process(self, batch: Batch) -> Batch:
        spec, offsets = (
            self.spec,
            self.rng.integers(2 * self.config.pixels + 1, size=(2, len(batch))),
        )

        def shift(seen: Observation) -> Observation:
            return seen.replace(
                state=self._shifted(spec.state, seen.state, offsets),
                pixels=self._shifted(spec.pixels, seen.pixels, offsets),
                achieved_goal=self._shifted(spec.goal, seen.achieved_goal, offsets),
            )

        return batch.replace(
            observation=shift(batch.observation),
            next_observation=shift(batch.next_observation),
            goal=self._shifted(spec.goal, batch.goal, offsets),
            next_goal=self._shifted(spec.goal, batch.next_goal, offsets),
        )

    def _shifted(self, layout: Layout, rows: Array, offsets: Array) -> Array:
        """Crop the padded images in `rows`, [N, layout.size], at `offsets`, [2, N]."""
        rows, count, margin = rows.copy(), len(rows), (self.config.pixels,) * 2
        every = np.arange(count)
        for leaf, span in layout.spans:
            if leaf.is_image:
                sides = leaf.shape[-3:-1] if leaf.has_channels_last else leaf.shape[-2:]
                colours = leaf.shape[-1] if leaf.has_channels_last else 1
                images = rows[:, span].reshape(count, -1, *sides, colours)
                padded = np.pad(images, [(0, 0), (0, 0), margin, margin, (0, 0)], "edge")
                crops = sliding_window_view(padded, images.shape[2:], (2, 3, 4))
                rows[:, span] = crops[every, :, offsets[0], offsets[1]].reshape(count, -1)
        return rows
