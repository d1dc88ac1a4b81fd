"""Train mode in updates, and eval mode at all other times."""

import contextlib
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import optree
import torch
from torch import nn


def networks_of(owner: object) -> list[nn.Module]:
    """Return the networks among an object's attributes, also those inside lists and dicts."""
    attributes: Any = list(vars(owner).values())
    return [x for x in optree.tree_leaves(attributes) if isinstance(x, nn.Module)]


class Modes:
    """Switches some networks between the two modes. Creating it puts them in eval mode.

    A layer that its user has put in eval mode, such as a frozen BatchNorm, stays in eval mode
    during updates too, until the user calls its `train` again.
    """

    def __init__(self, networks: Iterable[nn.Module]) -> None:
        self.layers = list(dict.fromkeys(x for network in networks for x in network.modules()))
        for layer in self.layers:
            if "train" not in vars(layer):
                train, evaluate = functools.partial(_train, layer), functools.partial(_eval, layer)
                vars(layer).update(train=train, eval=evaluate, _train_in_updates=layer.training)
        self._with_own_train = [
            layer
            for layer in self.layers
            if type(layer).train is not nn.Module.train or isinstance(layer, torch.jit.ScriptModule)
        ]
        self.set(training=False)

    def set(self, training: bool, besides: Iterable[nn.Module] = ()) -> None:
        """Switch modes, but leave the layers `besides` in eval mode.

        For most layers this only sets a flag, which is far quicker than calling `train`.
        """
        self.is_training = training
        wanted = [(vars(layer), layer._train_in_updates) for layer in self.layers]
        for attributes, in_updates in wanted:
            attributes["training"] = training and in_updates
        for layer in self._with_own_train:
            type(layer).train(layer, layer.training)
            for attributes, in_updates in wanted:  # that call was not the user's
                attributes["_train_in_updates"] = in_updates
        for layer in besides:
            layer.training = False

    @contextlib.contextmanager
    def training(self, besides: Iterable[nn.Module] = ()) -> Iterator[None]:
        before = self.is_training
        self.set(True, besides)
        try:
            yield
        finally:
            self.set(before)


def eval_mode(*networks: nn.Module) -> contextlib.AbstractContextManager[None]:
    """Run these networks in eval mode, and afterwards give each layer its former mode."""
    return _switched([x for network in networks for x in network.modules() if x.training], False)


def batch_statistics(network: nn.Module) -> contextlib.AbstractContextManager[None]:
    """Run the BatchNorm layers of a network that is in eval mode on the batch's own statistics."""
    return _switched(layers_with_statistics([network]), True)


def layers_with_statistics(networks: Iterable[nn.Module]) -> set[nn.Module]:
    """Return the layers that keep running statistics of their batches, such as BatchNorm."""
    layers = (layer for network in networks for layer in network.modules())
    return {layer for layer in layers if getattr(layer, "track_running_stats", False)}


@contextlib.contextmanager
def _switched(layers: Collection[nn.Module], training: bool) -> Iterator[None]:
    """Give these layers one mode in the block, and the other after it."""
    for layer in layers:
        vars(layer)["training"] = training
    try:
        yield
    finally:
        for layer in layers:
            vars(layer)["training"] = not training


def _eval(layer: nn.Module) -> nn.Module:
    """Take the place of `layer.eval`, which would leave no trace on a layer in eval mode."""
    before = [vars(x).get("_train_in_updates", x.training) for x in layer.modules()]
    vars(layer).pop("_undo_eval", None)
    _train(layer, False)
    vars(layer)["_undo_eval"] = before
    return layer


def _train(layer: nn.Module, mode: bool = True) -> nn.Module:
    """Take the place of `layer.train`, and remember the mode for updates.

    Between updates, `was = x.training; x.eval(); ...; x.train(was)` ends with `train(False)`. That
    restores the layer as it was before `eval`, and so must not keep it in eval mode in updates.
    """
    before = vars(layer).pop("_undo_eval", ())
    type(layer).train(layer, mode)
    modes = before if before and not mode else [x.training for x in layer.modules()]
    for part, in_updates in zip(layer.modules(), modes, strict=False):
        vars(part)["_train_in_updates"] = in_updates
    return layer
