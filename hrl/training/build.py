"""Building the agent that a config describes, for an env that has been probed."""

from hrl.agent.agent import Agent
from hrl.agent.builder import build, check_dataset, check_memory
from hrl.agent.level import DatasetInfo
from hrl.config.run import RunConfig
from hrl.core.device import choose_device
from hrl.core.errors import InputError
from hrl.data.dataset import Stream
from hrl.envs.adapters.team import team_size
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.checks.findings import Findings, validate
from hrl.learn import precision
from hrl.learn.loss import losses_of
from hrl.training.env_factory import SHARED, EnvFactory
from hrl.training.labels import check_labels


def build_agent(
    config: RunConfig, findings: Findings, dataset: Stream | None, here: bool = True
) -> Agent:
    """Build the agent for a probed env. With `here`, also check this machine's memory."""
    task, own = findings.task, config.collect
    validate(findings, normalizes=config.agent.normalizer is not None)
    if (
        task.facts.shares_simulator
        and EnvFactory.for_training(config).collection(config, findings) != own
    ):
        findings.notices.append(f"{SHARED.format(config.env)} Training uses a worker for each.")
    vectored = own.backend == "vector" or isinstance(findings.env, FirstOf)
    if config.agent.phases is not None and (own.asynchronous or vectored):
        raise InputError(
            "agent.phases ends all episodes at once, which asynchronous envs and a VectorEnv "
            "cannot. Use single envs, with no collect.wait_for or collect.wait_seconds."
        )
    lanes, device = config.num_envs * team_size(findings.env), choose_device(config.device)
    steps, episodes = (dataset.steps, dataset.episodes) if dataset else (0, 0)
    info = DatasetInfo(steps + episodes, config.data.share, episodes)
    effective = config.precision if precision.is_supported(device) else "float32"
    spec, below = task.contract.spec, config.agent.below
    try:
        agent = build(config.agent, spec, task, lanes, config.seed, device, info, effective)
    except InputError as error:
        if task.contract.from_data and not spec.goal.size and below and below.relabel:
            raise InputError(f"{error} {task.cannot_relabel}") from None  # says how to name goals
        raise
    if effective != config.precision:
        findings.notices.append(
            f"precision={config.precision} needs an NVIDIA GPU from Ampere on, so on this "
            f"{'GPU' if agent.level.on_gpu else 'CPU'} the run uses float32."
        )
    findings.notices += [
        f"precision=bf16 has no effect on {learner}, which writes its own update. tf32 would."
        for each in agent.levels()
        for learner in each.trainer.loaders
        if effective == "bf16" and not losses_of(type(learner))
    ]
    findings.notices += check_labels(agent, dataset) if dataset else ()
    check_dataset(agent)
    if here:
        check_memory(agent, collects=not config.is_offline_at(config.steps))
    return agent
