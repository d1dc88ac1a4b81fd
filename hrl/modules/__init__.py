"""The built-in modules. Importing this package registers them.

    planning/   upper levels that search a graph
    goals/      goal spaces, hindsight relabelling, goal selection and densities
    rewards/    shaping, curiosity, skill rewards and reward scaling
    explore/    action noise and random actions
    learners/   algorithms with their actors and critics, and their loss terms and normalizers
    links/      how a level commands the level below: subgoals, options, skills, action chunks

A sub-package imports only from those that are listed after it.
"""

from hrl.modules.explore.explorers import (
    EpsilonRandom,
    GaussianNoise,
    GoExplore,
    OrnsteinUhlenbeckNoise,
    Roam,
    Warmup,
)
from hrl.modules.explore.random_policy import RandomPolicy
from hrl.modules.goals.coordinates import Coordinates
from hrl.modules.goals.densities import FlowDensity, Histogram, KernelDensity
from hrl.modules.goals.relabel import AnySkill, Hindsight, NearbyGoals
from hrl.modules.goals.scores import (
    Intermediate,
    MinDensity,
    MinValue,
    PredictionError,
    SkewFit,
    Uniform,
)
from hrl.modules.goals.selection import GoalScore
from hrl.modules.goals.step_embedding import StepEmbedding
from hrl.modules.goals.value_distance import ValueDistance
from hrl.modules.learners.a2c import A2C, ActorCritic
from hrl.modules.learners.acer import ACER
from hrl.modules.learners.bc import BC, WeightedBC
from hrl.modules.learners.bcq import BCQ, DiscreteBCQ
from hrl.modules.learners.body_frame import BodyFrame, flipped
from hrl.modules.learners.crl import CRL
from hrl.modules.learners.ddpg import DDPG, TD3
from hrl.modules.learners.dqn import DQN
from hrl.modules.learners.dyna import Dyna
from hrl.modules.learners.flow_policy import BestOfFlow
from hrl.modules.learners.gciql import GCIQL
from hrl.modules.learners.gcivl import GCIVL
from hrl.modules.learners.hiql import HIQL, HIQLSubgoal
from hrl.modules.learners.iqn import IQN
from hrl.modules.learners.loss_terms import ActionPenalty, Cloning, SelfImitation
from hrl.modules.learners.normalizers import RunningNormalizer
from hrl.modules.learners.option_critic import BestOption, OptionCritic
from hrl.modules.learners.pcl import PCL
from hrl.modules.learners.ppo import PPO
from hrl.modules.learners.priorities import Prioritized
from hrl.modules.learners.qrl import QRL
from hrl.modules.learners.reinforce import Reinforce
from hrl.modules.learners.sac import SAC
from hrl.modules.links.action_chunk import ActionChunk, ChunkPlayer
from hrl.modules.links.corrections import HindsightActions, OffPolicyCorrection
from hrl.modules.links.options import Latent, Option
from hrl.modules.links.subgoal import Subgoal
from hrl.modules.links.task_family import TaskFamily
from hrl.modules.networks import MetricResidual, MLPNetwork
from hrl.modules.planning.latent_planner import LatentPlanner
from hrl.modules.planning.planner import Planner
from hrl.modules.rewards.curiosity import ICM, RND, Outward
from hrl.modules.rewards.option_values import OptionValues
from hrl.modules.rewards.scaling import RewardScale, ValueRange
from hrl.modules.rewards.shaping import CheapMoves, DistanceTerm, StallCost
from hrl.modules.rewards.skills import DIAYN, METRA

__all__ = [
    "A2C",
    "ACER",
    "BC",
    "BCQ",
    "CRL",
    "DDPG",
    "DIAYN",
    "DQN",
    "GCIQL",
    "GCIVL",
    "HIQL",
    "ICM",
    "IQN",
    "METRA",
    "PCL",
    "PPO",
    "QRL",
    "RND",
    "SAC",
    "TD3",
    "ActionChunk",
    "ActionPenalty",
    "ActorCritic",
    "AnySkill",
    "BestOfFlow",
    "BestOption",
    "BodyFrame",
    "CheapMoves",
    "ChunkPlayer",
    "Cloning",
    "Coordinates",
    "DiscreteBCQ",
    "DistanceTerm",
    "Dyna",
    "EpsilonRandom",
    "FlowDensity",
    "GaussianNoise",
    "GoExplore",
    "GoalScore",
    "HIQLSubgoal",
    "Hindsight",
    "HindsightActions",
    "Histogram",
    "Intermediate",
    "KernelDensity",
    "Latent",
    "LatentPlanner",
    "MLPNetwork",
    "MetricResidual",
    "MinDensity",
    "MinValue",
    "NearbyGoals",
    "OffPolicyCorrection",
    "Option",
    "OptionCritic",
    "OptionValues",
    "OrnsteinUhlenbeckNoise",
    "Outward",
    "Planner",
    "PredictionError",
    "Prioritized",
    "RandomPolicy",
    "Reinforce",
    "RewardScale",
    "Roam",
    "RunningNormalizer",
    "SelfImitation",
    "SkewFit",
    "StallCost",
    "StepEmbedding",
    "Subgoal",
    "TaskFamily",
    "Uniform",
    "ValueDistance",
    "ValueRange",
    "Warmup",
    "WeightedBC",
    "flipped",
]
