"""Agents that choose their own goals."""

from hrl.modules.goals.coordinates import Coordinates as Coordinates
