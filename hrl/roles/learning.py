"""The roles that learn."""

import abc
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from hrl.core.module import Module
from hrl.core.schedule import value_at
from hrl.core.seeds import spawn
from hrl.core.state import State
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.driver import Driver, parameters_of
from hrl.learn.loss import Scalars, losses_of
from hrl.learn.modes import networks_of
from hrl.learn.optim import Adam

TargetGroups = dict[str, tuple[float, Mapping[str, str]]]


class Learner(Module):
    """Learns from batches of experience. A module in any slot may fill this role too.

    Create networks as attributes in `setup`, and declare losses with `hrl.loss`. Each loss gets an
    Adam optimizer at `config.lr`, or at its own rate, such as `config.actor_lr` for `actor_loss`.
    Gradients are clipped to `config.max_grad_norm` if the config has that key. Alternatively,
    declare no loss and write the whole `update`.

    Its networks are in train mode during updates, and in eval mode at all other times.
    """

    unsaved: ClassVar[tuple[str, ...]] = ("_driver",)
    _driver: Driver

    with_targets: ClassVar[tuple[str, ...]] = ()
    """Each of these networks gets a frozen copy, `target_NAME`, that follows at `config.tau`."""
    target_every: ClassVar[int | str] = 1
    """The number of updates between two steps of the targets, or a config key that holds it."""
    pure: bool = True
    """Write `pure = True` in your own class to have its losses compiled. That promises that they
    only compute with tensors. With `pure = False`, `batch.raw` holds NumPy arrays."""
    reads_raw: bool = False
    """Whether the learner's losses need `batch.raw`: the rows before they were normalised."""
    reads_rewards: bool = True
    """Whether the learner learns from `batch.reward`."""
    differentiates_next: bool = False
    """Whether a shared image encoder learns through `batch.next_inputs` too, and not only through
    `batch.inputs`."""
    input_encoder: Any = None
    """The image encoder that the level shares, if it has one. The first loss trains it."""
    gradient_steps: int
    """How many updates the learner's declared losses have had."""

    @property
    @abc.abstractmethod
    def request(self) -> Request:
        """The batches that the learner wants, and how often it wants them."""

    def update(self, batch: TrainBatch) -> Scalars:
        """Learn from one batch, and return scalars to log.

        By default it is one `descend`. Override it to prepare the batch, or to take several steps.
        """
        return self.descend(batch)

    def descend(self, batch: TrainBatch) -> Scalars:
        """Take one gradient step on each declared loss, and then one step of the targets."""
        return self._driver.step(batch)

    def learning_rate(self) -> float:
        """Return the rate for the next step. A `Schedule` in `config.lr` counts gradient steps."""
        if not hasattr(self.config, "lr"):
            raise self.refuse("declares a loss, so its Config needs an `lr`.")
        return value_at(self.config.lr, self.gradient_steps)

    def followers(self) -> TargetGroups:
        """Return the groups of target networks, as `{group: (tau, {target: online})}`.

        The group, the target and the online network are attribute names. Each step of the targets
        is `target += tau * (online - target)`, and copies the online network's buffers.
        """
        if not self.with_targets:
            return {}
        if not hasattr(self.config, "tau"):
            raise self.refuse("has target networks, so its Config needs a `tau`.")
        return {"targets": (self.config.tau, {f"target_{x}": x for x in self.with_targets})}

    @property
    def training_only(self) -> tuple[str, ...]:
        return tuple(loss.optimizer for loss in losses_of(type(self)))

    def state_dict(self, without: Collection[str] = ()) -> State:
        self._driver.follow_networks()  # a network may have been replaced since the last update
        return super().state_dict(without)

    def restart(self, seed: int) -> None:
        if losses_of(type(self)):
            self.gradient_steps = 0
        elif type(self).update is Learner.update:
            raise self.refuse("has no loss. Declare one with @hrl.loss, or write `update`.")
        if "_driver" in vars(self):
            self._driver.discard()
        self._driver = Driver(self)
        if self._context.encoder is not None:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(spawn(seed, "encoder"))
                self.input_encoder = self._context.encoder()
        super().restart(seed)
        self._driver.build()


class Cloner(Learner):
    """A learner that can start from a labelled dataset, just above or below options or skills.

    In offline steps, `imitation_losses` take the place of its actor's loss. An off-policy learner's
    other losses go on as usual, so that its critic is ready when the run goes online.
    """

    @abc.abstractmethod
    def imitation_losses(self, batch: TrainBatch) -> Scalars:
        """Return losses by name, whose sum makes the policy imitate the dataset's transitions."""


class LossTerm(Module):
    """Adds a term to one of the losses of its level's learner."""

    joins: str = "actor"
    """The loss that the term is added to, such as `actor` for `actor_loss`."""
    trains: ClassVar[tuple[str, ...]] = ()
    """The term's own networks, which learn from the same gradient at its `config.lr`."""
    reads_raw: bool = False
    """Whether the term needs `batch.raw`: the rows before they were normalised, as tensors."""
    pure: bool = False
    """Write `pure = True` in your own class to keep the learner's updates compiled. That promises
    that `loss` only computes with tensors."""
    needs_dataset: bool = False
    """Whether the term does nothing in a run with no dataset."""

    @abc.abstractmethod
    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        """Return the scalar to add.

        Args:
            action: [proposals, B, action]. In an actor's loss these are the actor's own continuous
                actions, with their gradient. In any other loss they are the stored actions.
            batch: B transitions. `batch.outputs` holds what the loss has computed, with gradients:
                a critic's `value` and `target`, or a discrete actor's `logits`.
        """

    def restart(self, seed: int) -> None:
        super().restart(seed)
        if self.trains:
            if not hasattr(self.config, "lr"):
                raise self.refuse("trains networks, so its Config needs an `lr`.")
            for network in networks_of(self):
                network.to(self.device)
            self.optimizer = Adam(parameters_of(self, self.trains), self.config.lr)


class Valuer(Module):
    """Estimates the value of states, for other modules to use."""

    @abc.abstractmethod
    def value(self, inputs: Tensor) -> Tensor:
        """Return V(s, g) of the greedy policy, [B], for network inputs [B, inputs]."""
