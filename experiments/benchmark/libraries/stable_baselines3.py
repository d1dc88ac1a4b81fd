import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv

from experiments.benchmark.cases import CAPACITY, EPOCHS, PUSH, ROLLOUT, START, Case


class Work:
    library, relu = stable_baselines3, torch.nn.ReLU

    def __init__(self, case: Case, device: str) -> None:
        network = {"net_arch": list(case.hidden), "activation_fn": self.relu}
        settings = {"batch_size": case.batch_size, "policy_kwargs": network, "device": device}
        policy = "MlpPolicy"
        if case.method == "ppo":
            settings |= {"n_steps": ROLLOUT // case.envs, "n_epochs": EPOCHS}
        else:
            settings |= {"buffer_size": CAPACITY, "learning_starts": START, "train_freq": 1}
            settings["gradient_steps"] = round(case.envs * case.updates_per_step)
        if case.method == "dqn":
            settings |= {"exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}
        if case.env == PUSH:
            policy = "MultiInputPolicy"
            settings["replay_buffer_class"] = stable_baselines3.HerReplayBuffer
        if case.method == "ddpg":
            settings["action_noise"] = NormalActionNoise(np.zeros(4), np.full(4, 0.1))
        method = getattr(self.library, case.method.upper())
        envs = DummyVecEnv([lambda: self.make_env(case)] * case.envs)
        self.model = method(policy, envs, **settings)
        self.model.set_logger(Logger(None, []))  # else each turn leaves a temporary folder

    def make_env(self, case: Case) -> gymnasium.Env:
        return case.make_env()

    def run(self, steps: int) -> None:
        self.model.learn(steps, reset_num_timesteps=False)
