"""The built-in modules. Importing this package registers them.

    planning/   upper levels that search a graph
    events/     finding what changes in the world, and the link and model for such events
    goals/      goal spaces, hindsight relabelling, goal selection and densities
    rewards/    shaping, curiosity, skill rewards and reward scaling
    explore/    action noise and random actions
    learners/   algorithms with their actors and critics, and their loss terms and normalizers
    links/      how a level commands the level below: subgoals, options, skills, action chunks

A sub-package imports only from those that are listed after it.
"""

from hrl.modules.augmentation import RandomShift as RandomShift
from hrl.modules.events.finder import EventFinder as EventFinder
from hrl.modules.events.finder import RestEvents as RestEvents
from hrl.modules.events.link import EventLink as EventLink
from hrl.modules.events.model import EventModel as EventModel
from hrl.modules.events.model import EventRules as EventRules
from hrl.modules.events.relabel import NextEvent as NextEvent
from hrl.modules.explore.explorers import EpsilonRandom as EpsilonRandom
from hrl.modules.explore.explorers import GaussianNoise as GaussianNoise
from hrl.modules.explore.explorers import GoExplore as GoExplore
from hrl.modules.explore.explorers import OrnsteinUhlenbeckNoise as OrnsteinUhlenbeckNoise
from hrl.modules.explore.explorers import Roam as Roam
from hrl.modules.explore.explorers import Warmup as Warmup
from hrl.modules.explore.random_policy import RandomPolicy as RandomPolicy
from hrl.modules.goals.coordinates import Coordinates as Coordinates
from hrl.modules.goals.densities import FlowDensity as FlowDensity
from hrl.modules.goals.densities import Histogram as Histogram
from hrl.modules.goals.densities import KernelDensity as KernelDensity
from hrl.modules.goals.relabel import AnySkill as AnySkill
from hrl.modules.goals.relabel import Hindsight as Hindsight
from hrl.modules.goals.relabel import NearbyGoals as NearbyGoals
from hrl.modules.goals.scores import Intermediate as Intermediate
from hrl.modules.goals.scores import MinDensity as MinDensity
from hrl.modules.goals.scores import MinValue as MinValue
from hrl.modules.goals.scores import PredictionError as PredictionError
from hrl.modules.goals.scores import SkewFit as SkewFit
from hrl.modules.goals.scores import Uniform as Uniform
from hrl.modules.goals.selection import GoalScore as GoalScore
from hrl.modules.goals.step_embedding import StepEmbedding as StepEmbedding
from hrl.modules.goals.value_distance import ValueDistance as ValueDistance
from hrl.modules.goals.words import HindsightInWords as HindsightInWords
from hrl.modules.learners.a2c import A2C as A2C
from hrl.modules.learners.a2c import ActorCritic as ActorCritic
from hrl.modules.learners.acer import ACER as ACER
from hrl.modules.learners.bc import AWR as AWR
from hrl.modules.learners.bc import BC as BC
from hrl.modules.learners.bc import WeightedBC as WeightedBC
from hrl.modules.learners.bcq import BCQ as BCQ
from hrl.modules.learners.bcq import DiscreteBCQ as DiscreteBCQ
from hrl.modules.learners.body_frame import BodyFrame as BodyFrame
from hrl.modules.learners.body_frame import flipped as flipped
from hrl.modules.learners.chunk_bc import ChunkBC as ChunkBC
from hrl.modules.learners.critic_heads import Categorical as Categorical
from hrl.modules.learners.critic_heads import Quantile as Quantile
from hrl.modules.learners.crl import CRL as CRL
from hrl.modules.learners.ddpg import DDPG as DDPG
from hrl.modules.learners.ddpg import TD3 as TD3
from hrl.modules.learners.dqn import DQN as DQN
from hrl.modules.learners.dyna import Dyna as Dyna
from hrl.modules.learners.flow_policy import BestOfFlow as BestOfFlow
from hrl.modules.learners.gciql import GCIQL as GCIQL
from hrl.modules.learners.gcivl import GCIVL as GCIVL
from hrl.modules.learners.hiql import HIQL as HIQL
from hrl.modules.learners.hiql import HIQLSubgoal as HIQLSubgoal
from hrl.modules.learners.iqn import IQN as IQN
from hrl.modules.learners.loss_terms import ActionPenalty as ActionPenalty
from hrl.modules.learners.loss_terms import Cloning as Cloning
from hrl.modules.learners.loss_terms import SelfImitation as SelfImitation
from hrl.modules.learners.normalizers import RunningNormalizer as RunningNormalizer
from hrl.modules.learners.optimizers import AdamW as AdamW
from hrl.modules.learners.optimizers import RMSProp as RMSProp
from hrl.modules.learners.option_critic import BestOption as BestOption
from hrl.modules.learners.option_critic import OptionCritic as OptionCritic
from hrl.modules.learners.pcl import PCL as PCL
from hrl.modules.learners.ppo import PPO as PPO
from hrl.modules.learners.priorities import Prioritized as Prioritized
from hrl.modules.learners.qrl import QRL as QRL
from hrl.modules.learners.reinforce import Reinforce as Reinforce
from hrl.modules.learners.sac import SAC as SAC
from hrl.modules.learners.step_hooks import Reset as Reset
from hrl.modules.learners.step_hooks import WeightNorm as WeightNorm
from hrl.modules.links.action_chunk import ActionChunk as ActionChunk
from hrl.modules.links.action_chunk import ChunkPlayer as ChunkPlayer
from hrl.modules.links.corrections import HindsightActions as HindsightActions
from hrl.modules.links.corrections import OffPolicyCorrection as OffPolicyCorrection
from hrl.modules.links.instruction import Instruction as Instruction
from hrl.modules.links.options import Latent as Latent
from hrl.modules.links.options import Option as Option
from hrl.modules.links.subgoal import Subgoal as Subgoal
from hrl.modules.links.task_family import TaskFamily as TaskFamily
from hrl.modules.networks import MetricResidual as MetricResidual
from hrl.modules.networks import MLPNetwork as MLPNetwork
from hrl.modules.planning.latent_planner import LatentPlanner as LatentPlanner
from hrl.modules.planning.object_planner import ObjectPlanner as ObjectPlanner
from hrl.modules.planning.planner import Planner as Planner
from hrl.modules.rewards.curiosity import ICM as ICM
from hrl.modules.rewards.curiosity import RND as RND
from hrl.modules.rewards.curiosity import Outward as Outward
from hrl.modules.rewards.option_values import OptionValues as OptionValues
from hrl.modules.rewards.scaling import RewardScale as RewardScale
from hrl.modules.rewards.scaling import ValueRange as ValueRange
from hrl.modules.rewards.shaping import CheapMoves as CheapMoves
from hrl.modules.rewards.shaping import DistanceTerm as DistanceTerm
from hrl.modules.rewards.shaping import StallCost as StallCost
from hrl.modules.rewards.skills import DIAYN as DIAYN
from hrl.modules.rewards.skills import METRA as METRA
