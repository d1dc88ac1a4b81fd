"""The learning encoder that all networks of a level share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from hrl.core.input_spec import Camera, EncoderSpec, Shot
from hrl.core.train_batch import TrainBatch
from hrl.nets.torso import convolutions, dry_run, user_module

GRID_CONV = ((32, 1, 1), (8, 1, 1))
"""The default layers on a grid of ids. They embed each cell, and so keep its exact place."""
View = tuple[Tensor, str, str]
"""Network inputs, [B, size], and the names of their observation and their goal among the images."""


class CameraEncoder(nn.Module):
    """Maps images, [B, channels, height, width], to features in [-1, 1], [B, image_features].

    Its last layers are those of DrQ (arXiv 2004.13649). With `film`, the goal scales and shifts
    the channels of each convolution (arXiv 1709.07871).
    """

    def __init__(self, camera: Camera, spec: EncoderSpec) -> None:
        super().__init__()
        c, shape = spec.config, camera.shape
        named = [(f"encoders.{key}", x) for key, x in c.encoders.items() if camera.has_name(key)]
        key, own = next(iter(named), ("image_encoder", c.image_encoder))
        if own:
            self.layers = user_module(f"{spec.path}.network.{key}", own, shape, shape)
        else:
            self.layers = convolutions(
                shape, GRID_CONV if c.conv is None and camera.ids else c.conv
            )
        width = dry_run(self.layers, shape).flatten(1).shape[1]
        self.project = nn.Sequential(
            nn.Linear(width, c.image_features), nn.LayerNorm(c.image_features), nn.Tanh()
        )
        self.films = nn.ModuleList()
        if spec.film is not None and not own:
            goal = spec.film.stop - spec.film.start
            self.films.extend(nn.Linear(goal, 2 * x.out_channels) for x in self.layers[::2])  # type: ignore[index]
            for weights in self.films.parameters():  # so that no unseen wording has a random effect
                nn.init.zeros_(weights)

    def forward(self, x: Tensor, goal: Tensor) -> Tensor:
        if not self.films:
            return self.project(self.layers(x).flatten(1))
        for layer, film in zip(self.layers[::2], self.films, strict=True):  # type: ignore[index]
            scale, shift = film(goal)[..., None, None].chunk(2, 1)
            x = torch.addcmul(shift, layer(x), 1 + scale).relu()
        return self.project(x.flatten(1))


class SharedEncoder(nn.Module):
    """A network for each camera, which fills in the images' entries of a level's network inputs.

    A goal image passes through the network of the camera that it shows.
    """

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self._spec = spec
        self.cameras = nn.ModuleList(CameraEncoder(camera, spec) for camera in spec.cameras)

    def forward(
        self,
        images: Mapping[str, Tensor],
        views: Sequence[View],
        known: dict[tuple[object, ...], Tensor] | None = None,
    ) -> list[Tensor]:
        """Return the inputs of each view, with the features of its images in their place.

        Args:
            images: Raw rows, [B, width]: of goals by their name, and of observations as
                `NAME/pixels`, `NAME/state` and `NAME/achieved_goal`.
            views: The inputs to complete. An image that several of them show is encoded once.
            known: Features from an earlier call on the same images. New ones are added to it.
        """
        spec, known = self._spec, {} if known is None else known

        def source(shot: Shot, view: View) -> str:
            return view[2] if shot.part == "goal" else f"{view[1]}/{shot.part}"

        def key(shot: Shot, view: View) -> tuple[object, ...]:
            return source(shot, view), shot.starts, spec.film and view[2]

        for index, (camera, network) in enumerate(zip(spec.cameras, self.cameras, strict=True)):
            pairs = {key(x, v): (x, v) for x in spec.shots if x.camera == index for v in views}
            if new := {name: pair for name, pair in pairs.items() if name not in known}:
                planes = [_planes(x, images[source(x, v)], camera) for x, v in new.values()]
                goals = [v[0][:, spec.film or slice(0)] for _, v in new.values()]
                features = network(torch.cat(planes) / 255, torch.cat(goals)).float()
                known.update(zip(new, features.unflatten(0, (len(new), -1)), strict=True))

        def complete(view: View) -> Tensor:
            parts, done = [], 0
            for start, shot, minus in spec.places:
                features = known[key(shot, view)]
                features = features if minus is None else features - known[key(minus, view)]
                parts += [view[0][:, done:start], features]
                done = start + spec.config.image_features
            return torch.cat([*parts, view[0][:, done:]], 1)

        return [complete(view) for view in views]

    def encode(self, batch: TrainBatch, differentiates_next: bool = False) -> TrainBatch:
        """Return `batch` with all its images encoded. Only `inputs` has a gradient by default."""
        images, known = batch.images, dict[tuple[object, ...], Tensor]()
        next_goal = "next_goal" if "next_goal" in images else "goal"
        views = [(batch.inputs, "now", "goal"), (batch.next_inputs, "next", next_goal)]
        for name, goals in batch.sets.items():
            later = f"{name}.later" if f"{name}.later/pixels" in images else "next"
            views += [(goals.inputs, "now", f"{name}.goal")]
            views += [(goals.next_inputs, later, f"{name}.goal")]
            if goals.waypoint_inputs is not None:
                views += [(goals.waypoint_inputs, "now", f"{later}/achieved_goal")]
        found = self(images, views[: 1 + differentiates_next], known)
        with torch.no_grad():
            found += self(images, views[len(found) :], known)
        inputs, next_inputs, rest = found[0], found[1], iter(found[2:])
        sets = {
            name: replace(
                x,
                inputs=next(rest),
                next_inputs=next(rest),
                waypoint_inputs=None if x.waypoint_inputs is None else next(rest),
            )
            for name, x in batch.sets.items()
        }
        return batch.replace(inputs=inputs, next_inputs=next_inputs, sets=sets)


def _planes(shot: Shot, rows: Tensor, camera: Camera) -> Tensor:
    """A shot as [B, channels, height, width]. A goal is repeated to fill a stack of frames."""
    frames = [shot.leaf.planes(rows[:, x : x + shot.leaf.size]) for x in shot.starts]  # type: ignore[arg-type]
    return torch.cat(frames * (camera.frames // len(frames)), 1)  # type: ignore[arg-type]
