"""Checking the results of an env before a worker or a `SyncVectorEnv` packs them into arrays."""

import math
from typing import Any

import numpy as np

from hrl.core.errors import InputError
from hrl.envs.stacks import Listed, Misfit, copied, parts_of, required


def add_checks(env: Any) -> None:
    """Patch `env` to name the key of an observation that does not fit its space.

    A wrapper would do too, but it would hide the env's attributes from the user's code.
    """
    shapes = [(path, x.shape) for path, x in parts_of(env.observation_space) if x.shape is not None]

    def checked(method: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            result = method(*arguments, **options)
            for path, shape in shapes:
                if np.size(value := required(Listed(result[:1]), path)[0]) != math.prod(shape):
                    raise Misfit.of(path, shape, [value])
            if len(result) == 5 and result[1] is None:
                raise InputError("the env gave None as a reward. It must be a number.")
            if len(result) == 5 and (result[2] or result[3]):  # an autoreset may overwrite it
                return copied(result[0]), *result[1:]
            return result

        return call

    env.reset, env.step = checked(env.reset), checked(env.step)
