"""RLtools' SAC on the same Python env. It compiles itself with the system's C++ compiler.

It links to the system's BLAS, such as Debian's `libopenblas-dev`. Its process must not import
PyTorch.
"""

import gymnasium
import rltools

from experiments.benchmark.cases import CAPACITY, START, Case


class Work:
    def __init__(self, case: Case, device: str) -> None:
        def make_env() -> gymnasium.Env:  # RLtools' actions are in [-1, 1]
            env = gymnasium.wrappers.RescaleAction(case.make_env(), -1, 1)
            env.reset(seed=0)
            return env

        width, layers = case.hidden[0], len(case.hidden) + 1
        method = rltools.SAC(
            make_env, enable_evaluation=False, N_WARMUP_STEPS=START, STEP_LIMIT=CAPACITY,
            ACTOR_BATCH_SIZE=case.batch_size, ACTOR_HIDDEN_DIM=width, ACTOR_NUM_LAYERS=layers,
            CRITIC_BATCH_SIZE=case.batch_size, CRITIC_HIDDEN_DIM=width, CRITIC_NUM_LAYERS=layers,
        )  # fmt: skip
        self.state = method.State(0)

    def run(self, steps: int) -> None:
        for _ in range(steps):
            self.state.step()
