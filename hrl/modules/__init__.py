"""The built-in modules. Importing this package registers them."""

from hrl.modules.corrections import HindsightActions, OffPolicyCorrection
from hrl.modules.explore import EpsilonRandom, GaussianNoise, OrnsteinUhlenbeckNoise, Warmup
from hrl.modules.learners.ddpg import DDPG, TD3
from hrl.modules.learners.dqn import DQN
from hrl.modules.learners.sac import SAC
from hrl.modules.losses import ActionPenalty
from hrl.modules.normalizers import RewardScale, RunningNormalizer, ValueRange
from hrl.modules.planning.planner import Planner
from hrl.modules.relabel import Hindsight, NearbyGoals
from hrl.modules.subgoal import Subgoal

__all__ = [
    "DDPG",
    "DQN",
    "SAC",
    "TD3",
    "ActionPenalty",
    "EpsilonRandom",
    "GaussianNoise",
    "Hindsight",
    "HindsightActions",
    "NearbyGoals",
    "OffPolicyCorrection",
    "OrnsteinUhlenbeckNoise",
    "Planner",
    "RewardScale",
    "RunningNormalizer",
    "Subgoal",
    "ValueRange",
    "Warmup",
]
