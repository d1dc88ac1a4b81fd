"""SBX on hrl's faster Fetch envs, so that only the learning differs."""

import gymnasium

from experiments.benchmark.cases import Case
from experiments.benchmark.libraries import sbx
from hrl.envs.adapters.joints import remember_joints


class Work(sbx.Work):
    def make_env(self, case: Case) -> gymnasium.Env:
        remember_joints(env := case.make_env())
        return env
