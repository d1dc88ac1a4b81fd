"""SBX has Stable-Baselines3's interface. JAX takes its device from `JAX_PLATFORMS`."""

import jax
import sbx

from experiments.benchmark.libraries import stable_baselines3

sbx.DDPG.policy_aliases = sbx.TD3.policy_aliases  # the same policy, for Dict observations too


class Work(stable_baselines3.Work):
    library, relu = sbx, staticmethod(jax.nn.relu)
