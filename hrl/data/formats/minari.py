"""Minari datasets, which are read and written through Minari's own library."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from hrl.core import machine, secrets
from hrl.core.errors import InputError
from hrl.data import dataset
from hrl.data.dataset import Columns, Dataset, Location, Stream
from hrl.data.formats import header

INFO_KEYS = {"priorities": "hrl_priorities", "masks": "hrl_masks"}
"""The keys of `infos` that hold the fields of a `Dataset` that Minari lacks."""
INFERRED = "hrl_inferred_spaces"
"""In the metadata: the spaces are only the ranges of the data, since no env declared them."""
EPISODES_PER_READ = 100
"""HDF5 caches metadata for every episode until the file is closed, so it is reopened often."""
_GYMNASIUM_CLASS = re.compile(
    r"gymnasium(_robotics)?\.(envs\.(?!registration)|wrappers)[\w.]*:[A-Z]\w*"
)


def home() -> Path:
    """Return the folder in which Minari looks for datasets by their id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def folder_of(path: Path) -> Path | None:
    """A Minari dataset's `data` folder, given that folder, its parent or a file in it; or None."""
    inner = path.parent if path.name in ("main_data.hdf5", "metadata.json") else path
    return next((x for x in (path / "data", inner) if (x / "metadata.json").is_file()), None)


def env_specs(folder: Path) -> list[dict[str, Any] | None]:
    """Return the dataset's `env_spec` and `eval_env_spec`, as plain data."""
    metadata = _metadata(folder)
    return [json.loads(metadata.get(key) or "null") for key in ("env_spec", "eval_env_spec")]


def read(folder: Path) -> Stream:
    minari, name, metadata = library(), str(folder.parent), _metadata(folder)
    header.check_version(metadata, name)
    if not {"observation_space", "action_space"} <= metadata.keys():
        _require_gymnasium_env(metadata["env_spec"], name)
    try:
        source = minari.MinariDataset(folder)
    except ImportError as error:
        raise InputError(f"cannot read {name}: {error}") from None
    numbers = range(source.total_episodes)

    def episodes() -> Iterator[Columns]:
        shapes = None
        groups = (numbers[x : x + EPISODES_PER_READ] for x in numbers[::EPISODES_PER_READ])
        for number, episode in enumerate(x for ids in groups for x in source.iterate_episodes(ids)):
            location = Location(name, number, np.array([len(episode.rewards)]))
            columns = _episode_columns(episode, location)
            shapes = shapes or dataset.shapes_of(columns)
            columns = {k: x for k, x in columns.items() if k in shapes or "infos/" not in k}
            location.require_shapes(shapes, columns)
            yield columns

    def pieces() -> Iterator[Dataset]:
        return dataset.in_pieces(episodes())

    counts = int(source.total_steps), len(numbers)
    actions = None if metadata.get(INFERRED) else source.action_space
    return header.apply(metadata, Stream(name, "minari", *counts, pieces, action_space=actions))


def write(stream: Stream, path: Path, final: Path, env: gymnasium.Env[Any, Any] | None) -> None:
    """Write to `path`, which will be renamed to `final`. With no `env`, spaces are inferred."""
    minari, data = library(), stream.load()
    observations = env.observation_space if env else _infer_space(data.observations, bounded=False)
    if isinstance(
        observations, spaces.Dict
    ):  # Minari cannot store a space such as MiniGrid's mission
        texts = {k: _infer_space(x, False) for k, x in data.observations.items() if _is_text(x)}
        observations = spaces.Dict({k: texts.get(k, observations[k]) for k in data.observations})
    actions = env.action_space if env else _infer_space(data.actions, bounded=True)
    spec = _masked(env.spec) if env and env.spec and isinstance(env.spec.entry_point, str) else None
    (path := path.absolute()).mkdir()  # Minari fails on a relative path
    storage = minari.dataset.minari_storage.MinariStorage.new(
        path / "data", observations, actions, spec, jpeg_encoding=False
    )
    final, root = final.resolve(), home().resolve()
    name = final.relative_to(root).as_posix() if final.is_relative_to(root) else final.name
    metadata = {"dataset_id": name, "minari_version": minari.__version__, INFERRED: env is None}
    storage.update_metadata(metadata | header.of(stream))

    def buffer(number: int) -> Any:
        episode = data.episode(number)
        last = np.arange(len(episode)) == len(episode) - 1
        fields = {key: getattr(episode, field) for field, key in INFO_KEYS.items()}
        padded = {key: np.append(x, x[-1]) for key, x in fields.items() if x is not None}
        return minari.data_collector.EpisodeBuffer(
            id=number,
            observations=_cast_to_space(episode.observations, observations),
            actions=_cast_to_space(episode.actions, actions),
            rewards=np.zeros(len(episode)) if episode.rewards is None else episode.rewards,
            terminations=last & bool(episode.terminated[0]),
            truncations=last & (not episode.terminated[0]),
            infos=episode.infos | padded,
        )

    storage.update_episodes(map(buffer, range(len(data.lengths))))


def library() -> Any:
    return machine.extra("minari", "minari", "a Minari dataset")


def _metadata(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "metadata.json").read_text(encoding="utf-8-sig")))


def _masked(spec: EnvSpec) -> EnvSpec:
    """Return an env's spec without keys and passwords, since datasets are shared."""
    wrappers = tuple(replace(x, kwargs=secrets.mask(x.kwargs)) for x in spec.additional_wrappers)
    return replace(spec, kwargs=secrets.mask(spec.kwargs), additional_wrappers=wrappers)


def _require_gymnasium_env(text: str, name: str) -> None:
    """Minari makes the env of a dataset that stores no spaces, so it must be Gymnasium's own."""
    spec = json.loads(text)
    # Minari edits the text before it parses it. With escaped quotes, it could see another spec.
    for part in (spec, *spec.get("additional_wrappers", ())):
        if '\\"' in text or not _GYMNASIUM_CLASS.fullmatch(str(part["entry_point"])):
            raise InputError(
                f"{name} does not store its spaces, so Minari would run the code that it names, "
                f"{part['entry_point']}. If you trust it, save it again with a current Minari."
            )


def _episode_columns(episode: Any, location: Location) -> Columns:
    parts = ("observations", "actions", "rewards", "terminations", "truncations")
    given = dataset.flatten({part: getattr(episode, part) for part in parts})
    columns = dataset.with_plain_text({key: np.asarray(values) for key, values in given.items()})
    steps, fields = len(episode.rewards), {f"infos/{key}": x for x, key in INFO_KEYS.items()}
    for key, values in columns.items():
        if len(values) != (needed := dataset.expected_rows(key, steps, 1)) or not steps:
            raise location.error(key, f"has {len(values)} rows, but {steps} rewards need {needed}.")
    terminated, truncated = columns.pop("terminations") != 0, columns.pop("truncations") != 0
    location.reject("terminations", terminated[:-1], "ends the episode before its last step.")
    if not (terminated[-1] or truncated[-1]):
        problem = "does not mark its end, nor does `terminations`. Flag it."
        raise location.error("truncations", problem)
    for key, values in dataset.flatten(episode.infos, "infos").items():
        values = np.asarray(values)
        if key in fields:
            columns[fields[key]] = values[:-1]
        elif dataset.is_numeric(values) and values.shape[:1] in ((steps,), (steps + 1,)):
            columns[key] = np.concatenate([values[: steps + 1 - len(values)], values])
    return columns | {"lengths": location.lengths, "terminated": terminated[-1:]}


def _is_text(values: Any) -> bool:
    return not isinstance(values, dict) and dataset.is_text(values)


def _infer_space(values: Any, bounded: bool) -> spaces.Space[Any]:
    if isinstance(values, dict):
        return spaces.Dict({key: _infer_space(item, bounded) for key, item in values.items()})
    if _is_text(values):
        texts = set(values.tolist())
        letters = "".join(sorted(set("".join(texts))))
        return spaces.Text(max(map(len, texts)), min_length=0, charset=letters)
    if values.dtype.kind in "iu" and values.ndim == 1:
        return spaces.Discrete(int(values.max()) - int(values.min()) + 1, start=int(values.min()))
    if values.dtype == np.uint8:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    if bounded or values.dtype.kind != "f":
        return spaces.Box(values.min(0), values.max(0), dtype=values.dtype)
    return spaces.Box(-np.inf, np.inf, values.shape[1:], values.dtype)


def _cast_to_space(values: Any, space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Tuple):
        return tuple(_cast_to_space(values[str(i)], item) for i, item in enumerate(space.spaces))
    if isinstance(space, spaces.Dict):
        return {key: _cast_to_space(values[key], item) for key, item in space.spaces.items()}
    if isinstance(space, spaces.Text):
        return values.tolist()
    return values.astype(space.dtype).reshape(len(values), *space.shape or ())
