"""The roles that learn."""

import abc
from collections.abc import Callable, Hashable, Mapping
from typing import ClassVar

from torch import Tensor

from hrl.core.module import Module
from hrl.core.schedule import Schedule, value_at
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.driver import Driver
from hrl.learn.driver import Update as Update
from hrl.learn.loss import Scalars, losses_of
from hrl.learn.optim import Adam

Followers = dict[str, tuple[float, Mapping[str, str]]]


class Learner(Module):
    """Learns from batches of experience. A module in any slot may fill this role too.

    Create networks as attributes in `setup`, and declare losses with `hrl.loss`. Their optimizers
    are Adam at `config.lr` or, for `actor_loss`, at any `config.actor_lr`, and so on. Gradients are
    clipped to `config.max_grad_norm` if there is one.

    Alternatively, declare no loss and write the whole `update`.
    """

    unsaved: ClassVar[tuple[str, ...]] = ("_driver",)
    _driver: Driver

    with_targets: ClassVar[tuple[str, ...]] = ()
    """Each of these networks gets a frozen copy, `target_NAME`, that follows at `config.tau`."""
    target_every: ClassVar[int | str] = 1
    """Updates for each step of the targets, or the name of the config key that says so."""
    pure: bool = True
    """Whether its losses touch only tensors. They are then captured, and `batch.raw` is tensors."""
    reads_raw: bool = False
    """Whether its losses need `batch.raw`: the rows before they were normalised."""
    reads_rewards: bool = True
    """Whether it learns from `batch.reward`."""
    gradient_steps: int
    """How many updates its declared losses have had."""

    @property
    @abc.abstractmethod
    def request(self) -> Request:
        """Which batches it is given, and how often."""

    def update(self, batch: TrainBatch) -> Scalars:
        """Learn from one batch, and return scalars to log.

        By default it is one `descend`. Override it to prepare the batch, or to take several steps.
        """
        return self.descend(batch)

    def descend(self, batch: TrainBatch) -> Scalars:
        """One gradient step down each declared loss, and then one step of the targets."""
        return self._driver.step(batch)

    def learning_rate(self) -> float:
        """That of the next step. A `Schedule` in `config.lr` counts gradient steps by default."""
        if not hasattr(self.config, "lr"):
            raise self.refuse("declares a loss, so its Config needs an `lr`.")
        return value_at(self.config.lr, self.gradient_steps)

    def followers(self) -> Followers:
        """Groups of copies that follow networks, as `{group: (tau, {copy: network})}`.

        All are attribute names. A step is `copy += tau * (network - copy)`.
        """
        if not self.with_targets:
            return {}
        if not hasattr(self.config, "tau"):
            raise self.refuse("has target networks, so its Config needs a `tau`.")
        return {"targets": (self.config.tau, {f"target_{x}": x for x in self.with_targets})}

    @property
    def has_schedule(self) -> bool:
        """Whether `config.lr` changes in training."""
        return isinstance(getattr(self.config, "lr", None), Schedule)

    @property
    def training_only(self) -> tuple[str, ...]:
        return tuple(loss.optimizer for loss in losses_of(type(self)))

    def restart(self, seed: int) -> None:
        if not losses_of(type(self)):
            if type(self).update is Learner.update:
                raise self.refuse("has no loss. Declare one with @hrl.loss, or write `update`.")
            return super().restart(seed)
        if "_driver" in vars(self):
            self._driver.discard()
        self._driver, self.gradient_steps = Driver(self), 0
        super().restart(seed)
        self._driver.build()

    def next_update(self) -> Hashable | None:
        """For a hand-written `update` under `graphs=true`: a key for the operations it will run.

        Updates with equal keys share one capture, and None is never captured.
        """
        return None

    def capture_steps(self, captured: Callable[[Update], Update]) -> None:
        """For the same: an update that repeats one step may wrap that step in `captured`."""

    def replayed(self) -> None:
        """For the same: do what `update` does besides its work on tensors, such as counting."""


class LossTerm(Module):
    """Adds a term to one of the losses of its level's learner."""

    joins: str = "actor"
    """The loss that it joins: `actor` for `actor_loss`, `critic` for `critic_loss`, and so on."""
    trains: ClassVar[tuple[str, ...]] = ()
    """Networks of its own that learn by the same gradient, at its own `config.lr`."""
    reads_raw: bool = False
    """Whether it needs `batch.raw`: the rows before they were normalised, as tensors."""
    needs_dataset: bool = False
    """Whether it does nothing in a run with no dataset."""

    @abc.abstractmethod
    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        """The scalar to add.

        Args:
            action: [proposals, B, action]. In an actor's loss, its own continuous actions, with
                their gradient. Otherwise the stored ones.
            batch: B rows. `batch.outputs` has what the loss worked out, with gradients: `value`
                and `target` of a critic, `logits` of a discrete actor.
        """

    def restart(self, seed: int) -> None:
        super().restart(seed)
        if self.trains:
            if not hasattr(self.config, "lr"):
                raise self.refuse("trains networks, so its Config needs an `lr`.")
            networks = [getattr(self, name).to(self.device) for name in self.trains]
            self.optimizer = Adam([x for n in networks for x in n.parameters()], self.config.lr)


class Valuer(Module):
    """Knows the value of states, for other modules to ask."""

    @abc.abstractmethod
    def value(self, inputs: Tensor) -> Tensor:
        """V(s, g) of its best policy, [B], for network inputs [B, inputs]."""
