"""The config of an agent: its slots for modules, and its other settings."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self, TypeAlias

import pydantic
from pydantic import SerializeAsAny

from hrl import roles
from hrl.core.config import Config, ModuleConfig
from hrl.core.input_spec import NetworkConfig
from hrl.core.module import Module
from hrl.core.registry import lookup, slot
from hrl.roles.inputs import GoalInput

SINGLE_SLOTS = (
    "link",
    "normalizer",
    "policy",
    "learner",
    "relabel",
    "goals",
    "priorities",
    "phases",
    "goal_space",
    "optimizer",
)
LIST_SLOTS = ("sources", "stages", "explore", "losses", "modules", "after_step")


def _as_list(value: Any) -> Any:
    if value is None:
        return ()
    if isinstance(value, str | Mapping | ModuleConfig):
        return (value,)
    return [item for item in value if item is not None] if isinstance(value, list) else value


Slot: TypeAlias = SerializeAsAny[ModuleConfig]
_LIST = pydantic.BeforeValidator(_as_list)


class AgentConfig(Config):
    """One level of control: modules in named slots. A slot with a list applies it in order."""

    learner: Annotated[Slot, slot(roles.Learner)] | None = None
    """Learns from replay and, unless there is a `policy`, acts."""
    policy: Annotated[Slot, slot(roles.Policy)] | None = None
    """Acts in place of the learner."""
    normalizer: Annotated[Slot, slot(roles.Normalizer)] | None = None
    """Rescales what the networks see."""
    relabel: Annotated[Slot, slot(roles.Relabeler)] | None = None
    """Relabels the goals of sampled transitions."""
    goals: Annotated[Slot, slot(roles.GoalSelector)] | None = None
    """At the top level: chooses the goals that training episodes pursue."""
    goal_space: Annotated[Slot, slot(roles.GoalSpace)] | None = None
    """Embeds goals and subgoals and measures their distance. By default, `coordinates`."""
    priorities: Annotated[Slot, slot(roles.Prioritizer)] | None = None
    """Samples the learner's transitions by priority."""
    sources: Annotated[tuple[Annotated[Slot, slot(roles.Source)], ...], _LIST] = ()
    """Add transitions from elsewhere, such as a model, to the learner's batches."""
    stages: Annotated[tuple[Annotated[Slot, slot(roles.Stage)], ...], _LIST] = ()
    """Change each batch after relabelling, for example by adding a bonus to its rewards."""
    explore: Annotated[tuple[Annotated[Slot, slot(roles.Explorer)], ...], _LIST] = ()
    """Change actions in training."""
    losses: Annotated[tuple[Annotated[Slot, slot(roles.LossTerm)], ...], _LIST] = ()
    """Extra terms of the learner's losses."""
    optimizer: Annotated[Slot, slot(roles.Optimizer)] | None = None
    """Steps the learner's losses. By default, Adam with PyTorch's settings."""
    after_step: Annotated[tuple[Annotated[Slot, slot(roles.StepHook)], ...], _LIST] = ()
    """Change the learner's weights after its updates, for example to normalise or reset them."""
    modules: Annotated[tuple[Annotated[Slot, slot(Module)], ...], _LIST] = ()
    """Any other modules: observers, further learners, and services for the rest."""
    phases: Annotated[Slot, slot(roles.Phase)] | None = None
    """At the top level: changes the task, and which levels learn, in the course of training."""
    goal_inputs: tuple[GoalInput, ...] = ("achieved", "goal")
    """What the networks see of goals: the achieved goal, the goal, and their difference."""
    network: NetworkConfig = NetworkConfig()
    """The layers in front of a learner's hidden layers, such as image encoders and a memory."""
    full_stacks: bool = False
    """Never sample a transition whose stack of frames is padded."""
    capacity: int = pydantic.Field(1_000_000, gt=0, le=10**15)
    """The number of transitions that replay holds."""
    device_replay: bool | None = None
    """Whether replay lives on the device. By default it does on a GPU, if it fits and the level's
    modules can work there."""
    graphs: bool | None = None
    """Record updates and replay them, wherever that gives plain PyTorch's result. By default, a
    CPU does not record updates on images."""
    compile: bool = True
    """On a CPU, compile recorded updates to machine code once a run is long. Results change only
    by rounding."""
    link: Annotated[Slot, slot(roles.Link)] | None = None
    """What this level's action means to the level below."""
    below: "AgentConfig | None" = None
    """The level below."""
    load: str | None = None
    """Copy this level's weights from another run's folder. Levels are matched bottom up."""
    load_replay: bool = False
    """With `load`, also take that level's replay, step count and schedules. The level then
    goes on where it stopped, under this run's hyperparameters."""
    frozen: bool = False
    """Neither learn nor explore at this level."""

    @pydantic.model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.learner is None and self.policy is None:
            raise ValueError("a level needs a `learner` or a `policy`.")
        if (self.link is None) != (self.below is None):
            raise ValueError("`link` and `below` go together: give both, or neither.")
        if self.load_replay and (self.load is None or self.frozen):
            raise ValueError("`load_replay` needs `load`, at a level that is not frozen.")
        return self

    def levels(self) -> "list[AgentConfig]":
        """List this level and those below it."""
        return [self, *(self.below.levels() if self.below else ())]

    def classes(self) -> list[type[Module]]:
        """List the classes of this level's modules."""
        return [lookup(config.type_name) for _, config in self.slots()]

    def slots(self) -> Iterator[tuple[str, ModuleConfig]]:
        """List this level's modules in their fixed order, by slot: `learner`, `explore.0`, ..."""
        for name in SINGLE_SLOTS:
            if getattr(self, name) is not None:
                yield name, getattr(self, name)
        for name in LIST_SLOTS:
            for index, config in enumerate(getattr(self, name)):
                yield f"{name}.{index}", config
