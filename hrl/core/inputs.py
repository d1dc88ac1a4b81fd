"""From raw observations and goals to what the networks of a level see."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from hrl.core.batch import Observation
from hrl.core.roles import Link, Normalizer
from hrl.core.spaces import Array, Spec
from hrl.core.state import Service

GoalInput = Literal["achieved", "goal", "difference"]


class Features(Service):
    """Lays the visible observation and the goal inputs side by side, not yet normalised."""

    def __init__(self, spec: Spec, goal_inputs: Sequence[GoalInput], above: Link | None) -> None:
        behaviour = above is not None and above.names_behaviour
        self._spec = spec
        self._goal_inputs = ("goal",) if behaviour else goal_inputs if spec.goal.size else ()
        self._conceal = (lambda state: state) if above is None else above.conceal
        start, width = spec.state.encoded_size + spec.pixels.encoded_size, spec.goal.encoded_size
        self.goal_blocks = [
            slice(start + i * width, start + (i + 1) * width) for i in range(len(self._goal_inputs))
        ]
        self.size = start + len(self._goal_inputs) * width
        self.behaviour = self.goal_blocks.pop() if behaviour else None
        """The entries that name the option or skill. They are never normalised."""
        self.switch = self.behaviour if above is not None and above.separates else None
        """The same, where each option is to have networks of its own."""

    def __call__(self, observation: Observation, goal: Array) -> Array:
        spec = self._spec
        parts = [
            spec.state.encode(self._conceal(observation.state)),
            spec.pixels.encode(observation.pixels),
        ]
        achieved, goal = spec.goal.encode(observation.achieved_goal), spec.goal.encode(goal)
        for name in self._goal_inputs:
            if name == "difference":
                parts.append(goal - achieved)
            else:
                parts.append(goal if name == "goal" else achieved)
        return np.concatenate(parts, axis=1, dtype=np.float32)


class Inputs(Service):
    """Features, normalised and on the device."""

    def __init__(
        self, features: Features, normalizer: Normalizer | None, device: torch.device
    ) -> None:
        self._features = features
        self._normalizer = normalizer
        self._device = device
        self.size = features.size

    def __call__(self, observation: Observation, goal: Array) -> torch.Tensor:
        features = self._features(observation, goal)
        if self._normalizer is not None:
            plain, features = features, self._normalizer.normalize(features)
            if (span := self._features.behaviour) is not None:
                features[:, span] = plain[:, span]
        return torch.as_tensor(features, dtype=torch.float32, device=self._device)
