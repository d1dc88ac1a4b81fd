"""Tianshou's collector and updates, called as its trainers call them but with no logging."""

from tianshou.algorithm import DDPG, DQN, PPO, SAC
from tianshou.algorithm.modelfree import ddpg, dqn, reinforce, sac
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, HERVectorReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.exploration import GaussianNoise
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net, get_dict_state_decorator
from tianshou.utils.torch_utils import policy_within_training_step

from experiments.benchmark.cases import CAPACITY, ENVS, EPOCHS, ROLLOUT, START, Case

ADAM = AdamOptimizerFactory(lr=1e-3)


def on_cart_pole(case: Case, env):
    sizes = {"state_shape": env.observation_space.shape, "hidden_sizes": case.hidden}
    if case.method == "dqn":
        policy = dqn.DiscreteQLearningPolicy(
            model=Net(action_shape=2, **sizes), action_space=env.action_space, eps_training=0.1
        )
        method = DQN(policy=policy, optim=ADAM, target_update_freq=2500, is_double=False)
        return method, VectorReplayBuffer(CAPACITY, ENVS)
    actor = discrete.DiscreteActor(
        preprocess_net=Net(**sizes), action_shape=2, softmax_output=False
    )
    policy = reinforce.DiscreteActorPolicy(actor=actor, action_space=env.action_space)
    critic = discrete.DiscreteCritic(preprocess_net=Net(**sizes))
    method = PPO(policy=policy, critic=critic, optim=ADAM, max_grad_norm=0.5)
    return method, VectorReplayBuffer(ROLLOUT, ENVS)


def on_fetch(case: Case, env):
    shapes = {key: space.shape for key, space in env.observation_space.items()}
    for_dicts, size = get_dict_state_decorator(shapes, list(shapes))

    def network(head, **settings):
        is_critic = head is continuous.ContinuousCritic
        more = {"action_shape": 4, "concat": True} if is_critic else {}
        torso = Net(state_shape=size, hidden_sizes=case.hidden, **more)
        return for_dicts(head)(preprocess_net=torso, **settings)

    critics = {"critic": network(continuous.ContinuousCritic), "critic_optim": ADAM}
    if case.method == "ddpg":
        policy = ddpg.ContinuousDeterministicPolicy(
            actor=network(continuous.ContinuousActorDeterministic, action_shape=4),
            exploration_noise=GaussianNoise(sigma=0.1),
            action_space=env.action_space,
        )
        method = DDPG(policy=policy, policy_optim=ADAM, **critics)
    else:
        head = {"action_shape": 4, "unbounded": True, "conditioned_sigma": True}
        actor = network(continuous.ContinuousActorProbabilistic, **head)
        policy = sac.SACPolicy(actor=actor, action_space=env.action_space)
        critics |= {"critic2": network(continuous.ContinuousCritic), "critic2_optim": ADAM}
        method = SAC(
            policy=policy, policy_optim=ADAM, alpha=sac.AutoAlpha(-4, 0.0, ADAM), **critics
        )
    return method, HERVectorReplayBuffer(
        CAPACITY,
        ENVS,
        compute_reward_fn=lambda achieved, goal: env.unwrapped.compute_reward(achieved, goal, {}),
        horizon=50,
        future_k=5,
    )


class Work:
    def __init__(self, case: Case, device: str) -> None:
        if device != "cpu":
            raise SystemExit("Tianshou is timed on a CPU only.")
        self.case, build = case, on_fetch if case.method in ("ddpg", "sac") else on_cart_pole
        self.method, self.buffer = build(case, case.make_env())
        self.envs = DummyVectorEnv([case.make_env] * ENVS)
        self.collector = Collector(
            self.method,
            self.envs,
            self.buffer,
            exploration_noise=True,
            raise_on_nan_in_buffer=False,
        )
        self.collector.reset()

    def run(self, steps: int) -> None:
        case, at_once = self.case, ROLLOUT if self.case.method == "ppo" else ENVS
        with policy_within_training_step(self.method.policy):
            for _ in range(-(-steps // at_once)):
                self.collector.collect(n_step=at_once)
                if case.method == "ppo":
                    self.method.update(self.buffer, case.batch_size, EPOCHS)
                    self.collector.reset_buffer(keep_statistics=True)
                elif len(self.buffer) > START:
                    for _ in range(round(ENVS * case.updates_per_step)):
                        self.method.update(self.buffer, case.batch_size)
