"""It reaches into the trainer, to go on for some steps at a time."""

from experiments.peers import CAPACITY, ENVS, EPOCHS, ROLLOUT, START, Case
from hrl.run.loop.training import Training
from hrl.run.resolve import resolve


class Work:
    def __init__(self, case: Case, workers: int) -> None:
        learner = {"type": case.method, "hidden": case.hidden, "batch_size": case.batch_size}
        agent = {"learner": learner, "capacity": CAPACITY}
        if case.method == "ppo":
            learner |= {"rollout": ROLLOUT, "epochs": EPOCHS}
        else:
            learner |= {"updates_per_step": case.updates_per_step, "start": START}
        if case.method == "dqn":
            learner |= {"double": False, "dueling": False}
            agent["explore"] = "epsilon"
        elif case.method != "ppo":
            agent |= {"relabel": "her", "explore": "gaussian" if case.method == "ddpg" else None}
        settings = {"num_envs": ENVS, "collect.backend": "process" if workers else "local"}
        settings["collect.workers"] = workers or None
        self.training = Training(resolve({"agent": agent}, settings, env=case.env))

    def run(self, steps: int) -> None:
        for _ in range(steps // ENVS):
            self.training.advance()
        self.training.drain_metrics()

    def close(self) -> None:
        self.training.close()
