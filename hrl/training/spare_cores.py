"""Deciding whether envs that the config leaves in this process go to workers on spare cores.

Results are the same either way, so the decision may depend on the machine and on a timing.
"""

import inspect
import time

from hrl.core import machine
from hrl.envs.adapters.team import Team
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends.remote import registration
from hrl.envs.layers import is_well_known, layers
from hrl.envs.make import Env, is_registered

LEAST_STEP, LEAST_TOTAL = 5e-4, 5.0
"""A worker must have this many seconds of work in each step and in all, to pay for its messages
and for its start."""
LEAST_STEPS, TIMED_STEPS = 2000, 3


def workers_for(name: str, env: Env, count: int, steps: float, cores: int) -> int:
    """Return how many workers should run `count` copies of `env`, for `steps` steps in all.

    Only an env that runs none of the user's code is certain to behave the same in another process.
    """
    is_single = not isinstance(env, FirstOf | Team) and machine.has_child_processes()
    is_long = steps >= LEAST_STEPS
    if cores < 1 or not (is_long and is_single and is_well_known(env) and registration(env)):
        return 0
    if not is_registered(name) or any(map(_is_patched, layers(env))):
        return 0
    seconds = _step_time(env)
    return int(min(cores, count, count * seconds / LEAST_STEP, steps * seconds / LEAST_TOTAL))


def _is_patched(layer: object) -> bool:
    """Whether a script has put a function of its own into one of the classes of an env's layer."""
    return any(
        x.__module__.partition(".")[0] not in (cls.__module__.partition(".")[0], "typing")
        for cls in type(layer).__mro__
        for x in vars(cls).values()
        if inspect.isfunction(x)
    )


def _step_time(env: Env) -> float:
    times = []
    env.reset(seed=0)
    for _ in range(TIMED_STEPS):
        action, began = env.action_space.sample(), time.perf_counter()
        *_, terminated, truncated, _ = env.step(action)
        times.append(time.perf_counter() - began)
        if terminated or truncated:
            break
    return min(times)
