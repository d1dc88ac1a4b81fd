"""The modules of one level, each built when it is first needed."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from hrl.agent.config import AgentConfig
from hrl.core import registry
from hrl.core.config import ModuleConfig, leave_out
from hrl.core.errors import InputError
from hrl.core.module import Context, Module
from hrl.core.spaces import Spec
from hrl.core.state import Service
from hrl.data.replay import Replay
from hrl.learn.loss import losses_of
from hrl.learn.modes import Modes, networks_of
from hrl.learn.precision import Precision
from hrl.nets.encoder import SharedEncoder
from hrl.roles import GoalSpace, Learner, Link, Policy, Task
from hrl.roles.inputs import Features, Inputs
from hrl.roles.learning import Cloner


@dataclass(frozen=True)
class DatasetInfo:
    """The size and the sampling share of the dataset that a level's replay starts with."""

    slots: int = 0
    """The replay slots that the dataset needs: one for each step, and one more for each episode."""
    share: float | None = None
    """The dataset's share of every batch. By default its rows are drawn like all others."""
    episodes: int = 0


NO_DATASET = DatasetInfo()


class Level(Service):
    """Builds a level's modules, and finds what each needs at this level or the one below."""

    def __init__(
        self,
        config: AgentConfig,
        spec: Spec,
        task: Task,
        lanes: int,
        seed: int,
        device: torch.device,
        path: str = "agent",
        dataset: DatasetInfo = NO_DATASET,
        precision: Precision = "float32",
    ) -> None:
        self.config, self.task, self.path, self.device = config, task, path, device
        self.spec, self.dataset, self.precision = spec, dataset, precision
        self.needs: dict[Module, list[Any]] = {}
        self._seed = seed
        self._configs = dict(config.slots())
        self._built: dict[str, Module | None] = {}
        self._building: list[str] = []
        self._complete = False
        self.replay: Replay | None = None
        space = config.goal_space and registry.lookup(config.goal_space.type_name)
        learns = config.learner or (space and issubclass(space, Learner))
        reads = config.policy and registry.lookup(config.policy.type_name).reads_replay
        if (learns or reads or config.modules or config.goals) and not config.frozen:
            frames = spec.frames if config.link is None else 1  # else rows are no env steps
            self.replay = Replay(config.capacity, lanes, frames, config.full_stacks, dataset.slots)
            if config.relabel is not None:
                self.replay.hold_whole_episodes(task.time_limit, config.capacity)
        self._spaces = self._goal_spaces()
        self.goal_space = self._spaces[0]
        """The space of this level's own goals."""
        above = task if isinstance(task, Link) else None
        self.features = Features(
            spec, config.goal_inputs, above, config.network, path, self.goal_space, self._shares()
        )
        self.below: Level | None = None
        self.link: Link | None = self.get("link")
        if self.link is not None and config.below is not None:
            self.spec = Spec(**{**dict(spec), "actions": self.link.actions})
            if self.replay is not None and above is None:  # each copy of an episode has a last slot
                self.replay.dataset_slots += (self.link.cuts - 1) * dataset.episodes
            lower = config.below, self.link.lower_spec(), self.link
            self.below = Level(*lower, lanes, seed, device, f"{path}.below", dataset, precision)
        self._make_room_for_rollouts()  # before any module takes the ring's size
        self.modules = {name: x for name in self._configs if (x := self.get(name)) is not None}
        self.policy: Policy = self.get("policy") or self.get("learner")
        self.inputs = self._inputs()
        self._connect_goal_space()
        acting = self.policy, *self._spaces  # also if they are not learners, or are frozen
        Modes(network for module in acting for network in networks_of(module))
        self._complete = True
        self._drop_unread_rows()

    def get(self, slot: str) -> Any:
        """Return the module in a slot, or None."""
        if slot in self._configs and slot not in self._built:
            if slot in self._building:
                circle = " -> ".join([*self._building[self._building.index(slot) :], slot])
                raise InputError(f"{self.path}: modules need each other in a circle: {circle}.")
            self._building.append(slot)
            try:
                self._built[slot] = self._build(slot, self._configs[slot])
            except InputError as error:
                leave_out(self._configs[slot], f"{self.path}.{slot}", error)
                self._built[slot] = None
            finally:
                self._building.pop()
        return self._built.get(slot)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def drawn_space(self) -> GoalSpace:
        """The space that pictures show: the subgoal space if there is one, else the goal space."""
        return (self.link and self.link.goal_space) or self.goal_space

    @property
    def cloned(self) -> Learner | None:
        """The learner that clones a dataset's options or skills, or the choices between them."""
        learner, links = self.get("learner"), (self.link, self.task)
        is_labelled = any(isinstance(x, Link) and x.names_behaviour for x in links)
        return learner if is_labelled and isinstance(learner, Cloner) else None

    def listed(self, slot: str) -> list[Any]:
        """Return the modules in a slot that holds a list."""
        return [module for name, module in self.modules.items() if name.startswith(f"{slot}.")]

    def filling(self, role: type, besides: str = "") -> list[Any]:
        """Return every module and service of this level that fills a role."""
        if role is Task:
            return [self.task]
        if role is GoalSpace:
            return self._spaces
        if role is Features:
            return [self.features]
        if role is Inputs:
            return [self._inputs()]
        if role is Replay:
            return [] if self.replay is None else [self.replay]
        found = (
            self.get(slot)
            for slot, config in self._configs.items()
            if issubclass(registry.lookup(config.type_name), role)
            and f"{self.path}.{slot}" != besides
        )
        return [module for module in found if module is not None]

    def _build(self, slot: str, config: ModuleConfig) -> Any:
        spec = self.features.encoder if slot == "learner" else None
        encoder = functools.partial(SharedEncoder, spec) if spec else None
        path = f"{self.path}.{slot}"
        context = Context(path, self.spec, self._seed, self.device, self._find, encoder)
        return registry.lookup(config.type_name)(config, context)

    def _shares(self) -> bool:
        """Whether the level's networks share one image encoder, which the learner trains."""
        network, learner = self.config.network, self.config.learner
        can = learner is not None and bool(losses_of(registry.lookup(learner.type_name)))
        needs = network.shared or network.film or network.encoders
        if needs and (not can or network.shared is False):
            raise InputError(
                f"{self.path}.network: `shared`, `film` and `encoders` need a learner that "
                "declares its losses with @hrl.loss, and `shared` must not be false."
            )
        return bool(needs) or (can and network.shared is None and self.spec.shares_encoder)

    def _goal_spaces(self) -> list[GoalSpace]:
        """Return this level's goal space, followed by its subgoal space if that is different."""
        given: GoalSpace | None = self.get("goal_space")
        if given is not None and (given.is_plain or given.part == "achieved_goal"):
            if not given.is_plain and not self.spec.goal.size:
                raise given.refuse("reads achieved goals, and there are none. Set its `source`.")
            return [given]
        own = self.task.goal_space
        if own is None or own.is_plain:
            own = self._build(
                "goal_space", registry.lookup(registry.built_in_name("coordinates")).Config()
            )
        return [own] if given is None else [own, given]

    def _connect_goal_space(self) -> None:
        if (space := self.get("goal_space")) is None:
            return
        if space is not self.goal_space and getattr(self.link, "goal_space", None) is not space:
            raise space.refuse(
                f"makes goals of the observation's {space.part}, which only `link: subgoal` can "
                "set. Move it to a level with that link."
            )
        if self.features.embedding is space:  # so that it is exported with the policy
            self.needs.setdefault(self.policy, []).append(space)
        space.connect()

    def _make_room_for_rollouts(self) -> None:
        """Size replay to hold any rollout, even one of one-step episodes in a single lane."""
        self._requests = [learner.request for learner in self.filling(Learner)]
        if self.replay is not None:
            most = max((request.rollout for request in self._requests), default=0)
            self._least_length = 2 * most + 1 + self.replay.frames if most else 0
            self.replay.length = max(self.replay.length, self._least_length)

    def _drop_unread_rows(self) -> None:
        latest_only = all(x.on_policy and not x.whole_episodes for x in self._requests)
        read = any(self.replay in found for found in self.needs.values())
        if self.replay is not None and self._requests and latest_only and not read:
            self.replay.length = self._least_length

    def _inputs(self) -> Inputs:
        def encoder() -> SharedEncoder:
            return self.get("learner").input_encoder

        return Inputs(self.features, self.get("normalizer"), self.device, encoder)

    def _find(self, role: type, *, below: bool, asker: Module) -> list[Any]:
        if "goal_space" in self._building and (below or role in (Features, Inputs, GoalSpace)):
            raise InputError(
                f"{self.path}.goal_space asks for {role.__name__} in `setup`, which is too early. "
                "Ask for it in `connect`."
            )
        level = self.below if below else self
        found = [] if level is None else level.filling(role, besides=asker.path)
        slot = asker.path.removeprefix(f"{self.path}.")
        if not self._complete and (slot == "goal_space" or slot not in self._built):  # no restart
            self.needs.setdefault(asker, []).extend(found)
        return found
