"""The layers in front of a learner's own: image encoders, Fourier features and a user's torso."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hrl.core import code
from hrl.core.errors import InputError, describe
from hrl.core.input_spec import ImageShape, InputSpec
from hrl.learn.modes import eval_mode

LARGE_CONV = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""The layers of Mnih et al. 2015, with padding. They are used for images of 48 pixels or more."""
SMALL_CONV = ((16, 3, 2), (32, 3, 2))


def convolutions(shape: ImageShape, layers: Sequence[tuple[int, int, int]] | None) -> nn.Module:
    default = LARGE_CONV if min(shape[1:]) >= 48 else SMALL_CONV
    stack, before = nn.Sequential(), shape[0]
    for channels, kernel, stride in default if layers is None else layers:
        layer = nn.Conv2d(before, channels, kernel, stride, kernel // 2)
        nn.init.kaiming_normal_(layer.weight)  # or the biases would drown a mostly dark image
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        stack.extend([layer, nn.ReLU()])
        before = channels
    return stack


class FourierFeatures(nn.Module):
    """Sines and cosines of 2x, 4x, ... 2^octaves x. Maps [B, size] to [B, 2 * octaves * size].

    An MLP learns sharp edges slowly, so values leak through thin walls. These features
    (arXiv 2006.10739) let it tell nearby positions apart.
    """

    def __init__(self, size: int, octaves: int) -> None:
        super().__init__()
        rates = torch.kron(2.0 ** torch.arange(1, octaves + 1)[None], torch.eye(size))
        phases = torch.tensor([0, math.pi / 2]).repeat_interleave(octaves * size)
        self.rates: Tensor
        self.phases: Tensor
        self.register_buffer("rates", rates.repeat(1, 2), persistent=False)
        self.register_buffer("phases", phases, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.phases, x, self.rates).sin()


class Torso(nn.Module):
    """Encodes inputs as [..., size]. An option's one-hot index and an action pass unchanged."""

    def __init__(self, inputs: InputSpec, for_actor: bool) -> None:
        super().__init__()
        c, where = inputs.config, f"{inputs.path}.network"
        self._images = inputs.images
        self._end = inputs.size if inputs.switch is None else inputs.switch.start
        self.encoders = nn.ModuleList(
            user_module(f"{where}.image_encoder", c.image_encoder, shape, shape)
            if c.image_encoder
            else convolutions(shape, c.conv)
            for shape in inputs.images
        )
        shown = torch.ones(self._end, dtype=torch.bool)
        shown[list(inputs.private if for_actor else ())] = False
        self.shown: Tensor
        self.register_buffer("shown", shown[sum(map(math.prod, inputs.images)) :], persistent=False)
        self._goals = min([self._end, *(x.start for x in inputs.goal_views.values())])
        width = self._end - self._goals
        self.waves = FourierFeatures(width, c.octaves) if c.octaves and width else None
        self.layers: nn.Module = nn.Identity()
        if c.torso:
            self.layers = user_module(f"{where}.torso", c.torso, width := self._width(), (width,))
        self.size = self._width() + inputs.size - self._end

    def forward(self, x: Tensor) -> Tensor:
        rows, start, parts = x.reshape(-1, x.shape[-1]), 0, []
        for shape, encoder in zip(self._images, self.encoders, strict=True):
            image = rows[:, start : (start := start + math.prod(shape))]
            parts.append(encoder(image.reshape(-1, *shape)).flatten(1))
        if self.waves is not None:
            parts.append(self.waves(rows[:, self._goals : self._end]))
        seen = self.layers(torch.cat([*parts, rows[:, start : self._end].where(self.shown, 0)], 1))
        return torch.cat([seen.flatten(1), rows[:, self._end :]], 1).unflatten(0, x.shape[:-1])

    def _width(self) -> int:
        return dry_run(self, (self._end,)).shape[1]


class Switched(nn.Module):
    """One network for each option. The one-hot entries `switch` of the input select the network."""

    def __init__(self, members: Iterable[nn.Module], switch: slice) -> None:
        super().__init__()
        self.members, self._switch = nn.ModuleList(members), switch

    def forward(self, x: Tensor) -> Tensor:
        rest = torch.cat([x[..., : self._switch.start], x[..., self._switch.stop :]], dim=-1)
        outputs = torch.stack([member(rest) for member in self.members], dim=-1)
        return (outputs * x[..., None, self._switch]).sum(-1)


def assemble(inputs: InputSpec, head: Callable[[int], nn.Module], for_actor: bool) -> nn.Module:
    """Build a torso if one is needed, followed by `head(width)`. Each option gets its own head."""
    if inputs.config.memory:
        raise InputError(
            f"{inputs.path}.network.memory: this learner cannot learn from sequences. Use dqn, "
            "iqn, pg, actor-critic, a2c, ppo, acer or pcl."
        )
    c = inputs.config
    needed = inputs.images or c.octaves or c.torso or (for_actor and inputs.private)
    torso = Torso(inputs, for_actor) if needed else None
    size = inputs.size if torso is None else torso.size
    if inputs.switch is None:
        top = head(size)
    else:
        count = inputs.switch.stop - inputs.switch.start
        top = Switched([head(size - count) for _ in range(count)], slice(size - count, size))
    return top if torso is None else nn.Sequential(torso, top)


def user_module(key: str, name: str, argument: Any, shape: tuple[int, ...]) -> nn.Module:
    make = code.resolve(name)
    try:
        module = make(argument)
        fits = isinstance(module, nn.Module) and dry_run(module, shape).ndim >= 2
    except Exception as error:
        raise InputError(
            f"{key}: {name} must take {argument} and then a batch of that shape, but it raised "
            f"{describe(error)}."
        ) from error
    if not fits:
        raise InputError(f"{key}: {name} must be a torch.nn.Module that gives (rows, features).")
    return module


def dry_run(module: nn.Module, shape: tuple[int, ...]) -> Tensor:
    """The output for two inputs of zeros, in eval mode. Modes and buffers are left as they were."""
    buffers = {k: x.clone() for k, x in module.named_buffers() if not nn.parameter.is_lazy(x)}
    with torch.no_grad(), eval_mode(module):
        output: Tensor = module(torch.zeros(2, *shape))
        for name, value in buffers.items():
            module.get_buffer(name).data = value
    return output
