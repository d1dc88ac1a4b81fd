"""A point maze in which no entry is a position: 24 sine waves of it, and 8 entries of noise."""

from typing import Any

import gymnasium
import numpy as np

import hrl

_RNG = np.random.default_rng(0)
WAVES, PHASES = _RNG.normal(0, 0.15, (2, 24)), _RNG.uniform(0, 2 * np.pi, 24)
"""A cell is 4 wide, so most waves are 5 to 20 cells long."""
NOISY, LOUDNESS = 8, 3.0
SETTINGS = {"wrappers": [f"{__name__}:Scrambled"], "data.transform": f"{__name__}:in_data"}


def scramble(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[..., 2] to [..., 32]"""
    noise = rng.normal(0, LOUDNESS, (*places.shape[:-1], NOISY))
    return np.concatenate([np.sin(places @ WAVES + PHASES), noise], -1, dtype=np.float32)


def in_data(data: hrl.Dataset) -> hrl.Dataset:
    seed = abs(hash(float(data.observations.sum())))
    data.observations = scramble(data.observations, np.random.default_rng(seed))
    return data


class Scrambled(gymnasium.ObservationWrapper):
    """The goal is scrambled too, and success is still the env's own test on x and y."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(PHASES) + NOISY,))
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        observation, info = super().reset(seed=seed, options=options)
        return observation, info | {"goal": self.observation(info["goal"])}

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return scramble(observation, self.rng)
