import numpy as np
import torch
from stable_baselines3 import DDPG, DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from experiments.peers import CAPACITY, ENVS, EPOCHS, ROLLOUT, START, Case


class Work:
    def __init__(self, case: Case, workers: int) -> None:
        makers = [case.make_env] * ENVS
        env = SubprocVecEnv(makers, "fork") if workers else DummyVecEnv(makers)
        network = {"net_arch": list(case.hidden), "activation_fn": torch.nn.ReLU}
        settings = {"batch_size": case.batch_size, "policy_kwargs": network, "device": "cpu"}
        if case.method == "ppo":
            self.model = PPO("MlpPolicy", env, n_steps=ROLLOUT // ENVS, n_epochs=EPOCHS, **settings)
            return
        settings |= {"buffer_size": CAPACITY, "learning_starts": START, "train_freq": 1}
        settings["gradient_steps"] = round(ENVS * case.updates_per_step)
        if case.method == "dqn":
            self.model = DQN(
                "MlpPolicy", env, exploration_initial_eps=0.1, exploration_final_eps=0.1, **settings
            )
            return
        if case.method == "ddpg":
            settings["action_noise"] = NormalActionNoise(np.zeros(4), np.full(4, 0.1))
        method = DDPG if case.method == "ddpg" else SAC
        self.model = method(
            "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, **settings
        )

    def run(self, steps: int) -> None:
        self.model.learn(steps, reset_num_timesteps=False)

    def close(self) -> None:
        self.model.env.close()
