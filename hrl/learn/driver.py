"""The one place where losses become gradient steps: optimizers, targets, cadence and capture."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hrl.core.arrays import move_all
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import Loss, Scalars, losses_of
from hrl.learn.optim import Adam, Polyak, frozen_copy
from hrl.learn.purity import Watch, is_users

Update = Callable[[TrainBatch], Scalars]
log = logging.getLogger("hrl")


class Driver(Service):
    """Steps the losses of one learner.

    The optimizers and target networks that it makes are attributes of the learner, and so are
    saved with it. One that the learner has set itself is left alone.
    """

    def __init__(self, learner: Any) -> None:
        self.learner, self.losses = learner, losses_of(learner.__class__)
        self.terms: Sequence[Any] = ()
        self.captured: Update | None = None
        self.due: tuple[bool, ...] = ()
        """For each loss, and then for the targets: whether this update steps it."""
        self.ready = False
        """Whether the learner's `setup` is over."""
        self.forward: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
        """The context in which losses are worked out. Gradients and steps are taken outside it."""
        self._capture: Callable[[Update], Update] | None = None
        self._made: dict[str, tuple[Any, list[Any]]] = {}
        """Each attribute that it has set, with what that was made from."""
        self._networks: dict[str, Any] = {}
        self._checked: set[str] = set()
        self._lr: float | None = None

    def attach(self, terms: Sequence[Any], capture: Callable[[Update], Update] | None) -> None:
        """Give it the terms that join its losses, and a function that captures an update."""
        self.terms, self._capture = terms, capture
        self.build()

    def build(self, partial: bool = False) -> None:
        """Make optimizers and targets for the learner's networks. `partial` skips absent ones."""
        learner, self.ready = self.learner, not partial
        networks = {k: x for k, x in vars(learner).items() if isinstance(x, nn.Module)}
        for network in networks.values():
            network.to(learner.device)
        self._followers = learner.followers()
        for group, (tau, copies) in self._followers.items():
            for copy, name in copies.items():
                parameters = self.parameters([name], trainable=False)
                self._provide(copy, parameters, frozen_copy, getattr(learner, name))
            pairs = [(getattr(learner, a), getattr(learner, b)) for a, b in copies.items()]
            self._provide(group, [x for pair in pairs for x in pair], Polyak, tau, *pairs)
        for loss in self.losses:
            if partial and not all(hasattr(learner, name) for name in loss.trains):
                continue
            parameters = self.parameters(loss.trains)
            lr = self._own_lr(loss) or learner.learning_rate()
            self._provide(loss.optimizer, parameters, Adam, parameters, lr)
        self._networks = networks | {
            k: x for k, x in vars(learner).items() if isinstance(x, nn.Module)
        }
        layers = [x for owner in (learner, *self.terms) for x in _layers(owner)]
        users = [*filter(is_users, dict.fromkeys([learner, *self.terms, *layers]))]
        self._watch, self.has_users_code = Watch(users), bool(users)
        self.captured = self._capture and self._capture(self._watched_work)

    def discard(self) -> None:
        """Take what it has made off the learner."""
        for name in self._made:
            vars(self.learner).pop(name, None)

    def parameters(self, names: Sequence[str], trainable: bool = True) -> list[Tensor]:
        found: list[Tensor] = []
        for name in names:
            value = getattr(self.learner, name, None)
            for part in value if isinstance(value, list | tuple) else [value]:
                if not isinstance(part, nn.Module | Tensor):
                    raise self.learner.refuse(
                        f"trains or copies `{name}`, which is no network. Set self.{name} in setup."
                    )
                found += [part] if isinstance(part, Tensor) else part.parameters()
        found = [x for x in dict.fromkeys(found) if x.requires_grad or not trainable]
        if trainable and not found:
            raise self.learner.refuse(f"trains `{names[0]}`, which has no weights that can learn.")
        return found

    def refresh(self) -> None:
        """Follow any change to the learner's networks and to its learning rate."""
        learner, own = self.learner, vars(self.learner)
        if any(own.get(name) is not network for name, network in self._networks.items()):
            self.build()
        if (lr := learner.learning_rate()) != self._lr:
            for loss in self.losses if self._lr is not None or learner.has_schedule else ():
                own[loss.optimizer].lr = self._own_lr(loss) or lr
            self._lr = lr

    def _own_lr(self, loss: Loss) -> float | None:
        return getattr(self.learner.config, f"{loss.names[0]}_lr", None)

    def due_at(self, gradient_steps: int) -> tuple[bool, ...]:
        """`due` for the update that follows so many."""
        periods = [*(loss.every for loss in self.losses), self.learner.target_every]
        numbers = [getattr(self.learner.config, x) if isinstance(x, str) else x for x in periods]
        return tuple((gradient_steps + 1) % period == 0 for period in numbers)

    def step(self, batch: TrainBatch) -> Scalars:
        """One update: a step down each loss that is due, and then the targets."""
        learner, own = self.learner, vars(self.learner)
        self.refresh()
        self.due = self.due_at(learner.gradient_steps)
        if learner.pure and batch.raw is not None:
            batch = batch.replace(raw=move_all(batch.raw, learner.device))
        if self.captured and "_uncaptured" not in own and (name := self._watch.changed()):
            self.give_up_capture(f"its loss uses {name}, a Python value that changes")
        plain = self.captured is None or "_uncaptured" in own
        scalars = self.work(batch) if plain else self.captured(batch)  # type: ignore[misc]
        learner.gradient_steps += 1
        return scalars

    def give_up_capture(self, reason: str) -> None:
        """Run plain updates from here on. That is saved, so a resumed run does the same."""
        self.learner._uncaptured = True
        log.warning(
            "%s runs without capture, and so slower: %s. Keep what changes in tensors, changed in "
            "place, or set %s.graphs=false.",
            self.learner, reason, self.learner.path.rpartition(".")[0],
        )  # fmt: skip

    def _watched_work(self, batch: TrainBatch) -> Scalars:
        with self._watch.recording():
            return self.work(batch)

    def work(self, batch: TrainBatch) -> Scalars:
        """The part of an update that is on tensors, and so can be captured."""
        batch, logged = batch.replace(outputs=_Outputs()), dict[str, Tensor]()
        for loss, due in zip(self.losses, self.due, strict=False):
            with self.forward():
                result: Any = getattr(self.learner, loss.method)(batch) if due else (None, {})
            value, more = result if isinstance(result, tuple) else (result, {})
            if value is not None or not isinstance(result, tuple):
                logged |= {loss.method: value, **self._descend(loss, value, batch)}
            logged |= more
        for group in self._followers if self.due[-1] else ():
            vars(self.learner)[group].step()
        return {name: torch.as_tensor(value).detach() for name, value in logged.items()}

    def _descend(self, loss: Loss, value: Tensor, batch: TrainBatch) -> Scalars:
        """One step down a loss and its terms. Returns the terms' values."""
        stored = None if batch.action is None else batch.action[None]
        own = batch.outputs.get("action", stored)
        with self.forward():
            terms = {
                x: x.loss(own if x.joins == "actor" else stored, batch)
                for x in self.terms
                if x.joins in loss.names
            }
        optimizers = [vars(self.learner)[loss.optimizer], *(x.optimizer for x in terms if x.trains)]
        if loss.method not in self._checked:
            self._check(loss, value, terms, [x for each in optimizers for x in each.parameters])
        limit = getattr(self.learner.config, "max_grad_norm", None)
        optimizers[0].minimize(sum(terms.values(), value), limit, optimizers[1:])
        return {term.config.type_name: added for term, added in terms.items()}

    def _check(
        self, loss: Loss, value: Any, terms: dict[Any, Tensor], parameters: list[Tensor]
    ) -> None:
        """On the first step of a loss: it is a scalar, and it and its terms train something."""
        for owner, result in {self.learner: value, **terms}.items():
            name = loss.method if owner is self.learner else "loss"
            if owner is not self.learner and isinstance(result, int | float):
                result = torch.tensor(result)
            if not isinstance(result, Tensor) or result.numel() != 1:
                raise owner.refuse(f"must return one number from `{name}`. Take the mean.")
            if _weights_under(result).isdisjoint(parameters):
                why = f"has no gradient from `{name}` to {', '.join(loss.trains)}"
                if owner is self.learner:
                    raise owner.refuse(f"{why}. Check `trains`, and any detach or no_grad.")
                if not owner.needs_dataset:
                    log.warning("%s %s of %s, so it trains nothing.", owner, why, self.learner)
        self._checked.add(loss.method)

    def _provide(self, name: str, sources: list[Any], make: Any, *arguments: Any) -> None:
        own = vars(self.learner)
        made, before = self._made.get(name, (None, []))
        if name not in own or (own[name] is made and [*map(id, before)] != [*map(id, sources)]):
            own[name] = make(*arguments)
            self._made[name] = own[name], sources


class _Outputs(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        raise KeyError(
            f"batch.outputs has no `{name}` here. It has: {', '.join(self) or 'nothing'}"
        )


def _layers(owner: object) -> Iterator[nn.Module]:
    for value in vars(owner).values():
        yield from value.modules() if isinstance(value, nn.Module) else ()


def _weights_under(value: Tensor) -> set[Tensor]:
    """The leaves of its autograd graph."""
    seen, stack = set(), [value.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            stack += [before for before, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}
