"""The one place where a learner's losses become gradient steps."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optree
import torch
from torch import Tensor, nn

from hrl.core.arrays import move_all
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch
from hrl.learn.guard import Guard
from hrl.learn.loss import Loss, Scalars, losses_of
from hrl.learn.modes import Modes, layers_with_statistics, networks_of
from hrl.learn.optim import Adam, Optimizer, Polyak, frozen_copy, minimize, trained_by

Update = Callable[[TrainBatch], Scalars]


class Driver(Service):
    """Runs the declared losses of one learner, with their optimizers and target networks.

    The optimizers and targets become attributes of the learner, so they are saved with it.
    """

    def __init__(self, learner: Any) -> None:
        self.learner, self.losses = learner, losses_of(learner.__class__)
        self.terms: Sequence[Any] = ()
        """The loss terms that are added to the learner's losses."""
        self.rule: Any = None
        """The level's `optimizer` module, which takes the place of Adam's rule."""
        self.hooks: Sequence[Any] = ()
        """The level's `after_step` modules."""
        self.due: tuple[bool, ...] = ()
        """Whether the current update steps each loss, runs each hook, and moves the targets."""
        self.run: Update = self.update
        """What `step` calls: `update` itself, or a function that replays a recording of it."""
        self.replay_many: Callable[[TrainBatch, int, range], list[dict[str, float]]] | None = None
        """A function that makes several updates from recordings, for `replayed`."""
        self.autocast: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
        """The context in which losses are computed. Gradients and steps are taken outside it."""
        self._made: dict[str, Any] = {}
        """The attributes that the driver has set on the learner."""
        self._copied: dict[str, nn.Module] = {}
        """For each target network, the online network that it was copied from."""
        self._checked: set[tuple[Any, str]] = set()
        self._skipped = ""

    def attach(self, rule: Any, hooks: Sequence[Any]) -> None:
        """Take the level's optimizer and hooks. They come into effect with the next `build`."""
        self.rule, self.hooks = rule, hooks
        for module in filter(None, (rule, *hooks)) if not self.losses else ():
            raise module.refuse(f"needs a learner with @hrl.loss, and {self.learner} has none.")
        for hook in hooks:
            hook.attach(self.learner)

    def build(self) -> None:
        """Create optimizers and targets, or bring them in line with the learner's networks."""
        learner = self.learner
        for network in networks_of(learner) if self.losses else ():
            network.to(learner.device)
        self._target_groups = learner.followers() if self.losses else {}
        for group, (tau, copies) in self._target_groups.items():
            pairs = [self._target_and_online(*names) for names in copies.items()]
            self._set(group, Polyak(tau, *pairs))
        for loss in self.losses:
            self._build_optimizer(loss)
        for term in (x for x in self.terms if x.trains and isinstance(x.optimizer, Adam)):
            term.optimizer.set_parameters(parameters_of(term, term.trains))
        steps = [x.every for x in (*self.losses, *self.hooks)]
        periods = [*steps, learner.target_every] if self.losses else []
        self._periods = [getattr(learner.config, x) if isinstance(x, str) else x for x in periods]
        self._own_rates = {x.optimizer: self._own_lr(x) for x in self.losses}
        owners = [learner, *self.terms]
        self.modes = Modes(network for owner in owners for network in networks_of(owner))
        self._left_in_eval = {x: self._untrained_statistics(x) for x in self.losses}
        self._config, self._guard = learner.config, _guard_weights(owners, self.modes.layers)

    def discard(self) -> None:
        """Remove its optimizers and targets from the learner."""
        for name in self._made:
            vars(self.learner).pop(name, None)

    def follow_networks(self) -> None:
        """Rebuild the optimizers and targets if the learner's networks or config have changed."""
        if self.learner.config is not self._config or self._guard.change():
            self.build()

    def refresh(self) -> None:
        """Follow any change to the learner's networks, config or learning rate."""
        self.follow_networks()
        self.follow_rate()

    def follow_rate(self) -> None:
        lr = None
        for name, own in self._own_rates.items():
            if isinstance(optimizer := vars(self.learner)[name], Adam):  # else it is the user's
                lr = self.learner.learning_rate() if lr is None else lr
                optimizer.schedule(own or lr)

    def due_at(self, gradient_steps: int) -> tuple[bool, ...]:
        """Return `due` for the next update, after `gradient_steps` earlier ones."""
        due = [(gradient_steps + 1) % period == 0 for period in self._periods]
        for index, loss in enumerate(self.losses) if self._skipped else ():
            due[index] &= self._skipped not in loss.names
        return tuple(due)

    @contextlib.contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """Leave out the loss of this name, such as `actor`, from the updates in the block."""
        self._skipped = name
        try:
            yield
        finally:
            self._skipped = ""

    def clone(self, batch: TrainBatch) -> Scalars:
        """Take one step on the learner's `imitation_losses`, with the optimizers of its losses."""
        self.refresh()
        learner = self.learner
        with self.modes.training():
            losses = learner.imitation_losses(self.encoded(batch))
            optimizers = [vars(learner)[name] for name in self._own_rates]
            limit = getattr(learner.config, "max_grad_norm", None)
            minimize(torch.stack([*losses.values()]).sum(), optimizers, limit)
        return {name: value.detach() for name, value in losses.items()}

    def step(self, batch: TrainBatch) -> Scalars:
        """Make the learner's next update, and count it."""
        learner = self.learner
        self.refresh()
        self.due = self.due_at(learner.gradient_steps)
        if learner.pure and batch.raw is not None:
            batch = batch.replace(raw=move_all(batch.raw, learner.device))
        scalars = self.run(batch)
        learner.gradient_steps += 1
        return scalars

    def replayed(self, sample: TrainBatch, size: int, batches: range) -> list[dict[str, float]]:
        """Do what the learner's `descend` does on each of these batches of `size` rows, but faster.

        It stops at the first update that has no recording yet. Returns the scalars of those made.
        """
        is_usual = getattr(self.learner.descend, "__qualname__", "") == "Learner.descend"
        return self.replay_many(sample, size, batches) if self.replay_many and is_usual else []

    def update(self, batch: TrainBatch) -> Scalars:
        """Take a gradient step on each loss that is due, run the hooks, and move the targets.

        This is the part of an update that works on tensors, and so can be recorded.
        """
        batch, logged = batch.replace(outputs=_Outputs()), dict[str, Tensor]()
        for loss in itertools.compress(self.losses, self.due):
            with self.modes.training(besides=self._left_in_eval[loss]):
                with self.autocast():
                    batch = self.encoded(batch)
                    result: Any = getattr(self.learner, loss.method)(batch)
                value, more = result if isinstance(result, tuple) else (result, {})
                if value is not None or not isinstance(result, tuple):
                    logged |= {loss.method: value, **self._minimize(loss, value, batch)}
                logged |= more
            if self.learner.input_encoder is not None:  # only the first loss trains it
                inputs, next_inputs = batch.inputs.detach(), batch.next_inputs.detach()
                batch = batch.replace(inputs=inputs, next_inputs=next_inputs, images={})
        for hook in itertools.compress(self.hooks, self.due[len(self.losses) :]):
            with torch.no_grad():
                hook.after_step()
        for group in self._target_groups if self.due[-1] else ():
            vars(self.learner)[group].step()
        return {name: torch.as_tensor(value).detach().squeeze() for name, value in logged.items()}

    def encoded(self, batch: TrainBatch) -> TrainBatch:
        """Complete a batch's inputs with the level's shared encoder, if they wait for it."""
        learner = self.learner
        if not batch.images:
            return batch
        return learner.input_encoder.encode(batch, learner.differentiates_next)

    def trained(self, loss: Loss) -> tuple[str, ...]:
        """The attributes that a loss trains."""
        has_encoder = self.learner.input_encoder is not None
        is_first = loss.optimizer == self.losses[0].optimizer
        return loss.trains + ("input_encoder",) * (has_encoder and is_first)

    def term_losses(self, loss: Loss, batch: TrainBatch) -> dict[Any, Tensor]:
        """Return the value of each term that joins a loss, which has just been computed."""
        stored = None if batch.action is None else batch.action[None]
        proposed = batch.outputs.get("action", stored)
        joining = (x for x in self.terms if x.joins in loss.names)
        return {x: x.loss(proposed if x.joins == "actor" else stored, batch) for x in joining}

    def _minimize(self, loss: Loss, value: Tensor, batch: TrainBatch) -> Scalars:
        """Take one step on a loss and the terms that join it. Return the terms' values."""
        with self.autocast():
            terms = self.term_losses(loss, batch)
        optimizers = [vars(self.learner)[loss.optimizer], *(x.optimizer for x in terms if x.trains)]
        for owner, result in {self.learner: value, **terms}.items():
            if (owner, loss.method) not in self._checked:
                self._check(owner, loss, result, optimizers)
        limit = getattr(self.learner.config, "max_grad_norm", None)
        minimize(sum(terms.values(), value), optimizers, limit)
        return {term.config.type_name: added for term, added in terms.items()}

    def _check(self, owner: Any, loss: Loss, value: Any, optimizers: list[Optimizer]) -> None:
        """Refuse a loss or a term that is no scalar, or that trains none of the loss's weights."""
        is_term = owner is not self.learner
        name = "loss" if is_term else loss.method
        if is_term and isinstance(value, int | float):
            value = torch.tensor(value)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise owner.refuse(f"must return one number from `{name}`. Take the mean.")
        weights = [x for optimizer in optimizers for x in trained_by(optimizer)]
        reached = _graph_leaves(value)
        if not reached.isdisjoint(weights) or (is_term and owner.needs_dataset):
            self._checked.add((owner, loss.method))
        elif weights and (not is_term or reached or value != 0):  # a term may not be due yet
            raise owner.refuse(
                f"has no gradient from `{name}` to {', '.join(loss.trains)}, so it trains nothing. "
                f"Check `{'joins' if is_term else 'trains'}`, and any detach or no_grad."
            )

    def _build_optimizer(self, loss: Loss) -> None:
        learner, parameters = self.learner, parameters_of(self.learner, self.trained(loss))
        if isinstance(optimizer := vars(learner).get(loss.optimizer), Adam):
            optimizer.set_parameters(parameters)
        elif not any(x.requires_grad for x in parameters):
            raise learner.refuse(f"trains `{loss.trains[0]}`, which has no weights that can learn.")
        elif optimizer is None:
            lr = learner.learning_rate()
            self._set(loss.optimizer, Adam(parameters, self._own_lr(loss) or lr))
        elif not {*trained_by(optimizer)} >= {x for x in parameters if x.requires_grad}:
            raise learner.refuse(
                f"has its own `{loss.optimizer}`, which lacks weights of {', '.join(loss.trains)}. "
                "Create it after those networks, and again whenever you replace one."
            )
        if isinstance(optimizer := vars(learner)[loss.optimizer], Adam):
            optimizer.rule = self.rule
        elif self.rule is not None:
            raise self.rule.refuse(f"cannot replace the `{loss.optimizer}` that {learner} creates.")

    def _target_and_online(self, target_name: str, online_name: str) -> tuple[nn.Module, nn.Module]:
        """Return both networks. The target is copied anew if the online one has been replaced."""
        parameters_of(self.learner, [online_name])  # refuses what is not a network
        target, online = vars(self.learner).get(target_name), getattr(self.learner, online_name)
        if (
            target is None
            or self._copied.setdefault(target_name, online) is not online
            or _layout(target) != _layout(online)
        ):
            target = frozen_copy(online).to(self.learner.device)  # `to` flattens an RNN's weights
            self._set(target_name, target)
            self._copied[target_name] = online
        return target.eval(), online

    def _untrained_statistics(self, loss: Loss) -> set[nn.Module]:
        """Return the BatchNorm layers of the networks that a loss uses but does not train.

        They stay in eval mode. With batch statistics, a critic would give the actor no gradient for
        its mean action, and the actor's actions would leak into the critic's running statistics.
        """
        owners = [(x, x.trains) for x in self.terms if x.joins in loss.names]
        owners += [(self.learner, self.trained(loss))]
        trained: Any = [getattr(owner, name) for owner, names in owners for name in names]
        networks = [x for x in optree.tree_leaves(trained) if isinstance(x, nn.Module)]
        return layers_with_statistics(self.modes.layers) - layers_with_statistics(networks)

    def _set(self, name: str, value: Any) -> None:
        vars(self.learner)[name] = self._made[name] = value

    def _own_lr(self, loss: Loss) -> float | None:
        return getattr(self.learner.config, f"{loss.names[0]}_lr", None)


def parameters_of(owner: Any, names: Sequence[str]) -> list[Tensor]:
    """Return the parameters of these attributes of a module, frozen ones included."""
    found: list[Tensor] = []
    for name in names:
        value = getattr(owner, name, None)
        for part in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(part, nn.Module | Tensor):
                raise owner.refuse(
                    f"trains or copies `{name}`, which is not a network. Set self.{name} in setup."
                )
            found += [part] if isinstance(part, Tensor) else part.parameters()
    return list(dict.fromkeys(found))


def _layout(network: nn.Module) -> list[tuple[str, torch.Size]]:
    return [(name, x.shape) for name, x in network.named_parameters()]


class _Outputs(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        raise KeyError(
            f"batch.outputs has no `{name}` here. It has: {', '.join(self) or 'nothing'}"
        )


def _guard_weights(owners: list[Any], layers: list[nn.Module]) -> Guard:
    """Watch for a network, layer or parameter that is replaced, moved, frozen or unfrozen."""
    guard = Guard()
    for owner in owners:
        for name, value in vars(owner).items():
            if isinstance(value, nn.Module) or (isinstance(value, Tensor) and value.requires_grad):
                guard.watch_attribute(owner, name)
            elif isinstance(value, list | tuple) and any(isinstance(x, nn.Module) for x in value):
                guard.watch_attribute(owner, name)
                guard.watch_items(value, name)
    for layer in layers:
        guard.watch_items(layer._modules, "layers")
        guard.watch_items(layer._parameters, "parameters")
        for parameter in layer.parameters(recurse=False):
            guard.watch_tensor(parameter, "parameters")
    return guard


def _graph_leaves(value: Tensor) -> set[Tensor]:
    """Return the parameters that a tensor has a gradient to."""
    seen, stack = set(), [value.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            stack += [before for before, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}
