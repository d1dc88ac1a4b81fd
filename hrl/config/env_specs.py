"""Using the envs that a Minari dataset names as a run's defaults.

A dataset may come from anyone, so nothing that it names is imported. It can only choose among the
envs that are already registered, and among Gymnasium's own wrappers.
"""

import contextlib
import logging
import re
from pathlib import Path
from typing import Any

import gymnasium

from hrl.config.run import Settings
from hrl.core.config import parse
from hrl.core.errors import InputError
from hrl.data.dataset import reading
from hrl.data.formats import minari
from hrl.envs.make import find_maker

Data = dict[str, Any]
_GYMNASIUM_WRAPPER = re.compile(r"gymnasium\.wrappers(\.\w+)*:(?P<name>\w+)")
_DISPLAY_WRAPPERS = ("RecordVideo", "HumanRendering", "RenderCollection")
"""Wrappers that are skipped: they change no data, and would write files or open windows."""
_CODE_OR_VARIABLE = re.compile(r"""['"](?:[^'"\s]+\.py|[\w.]+):[A-Za-z_][^'"]*|\$\{env:\w*\}?""")
log = logging.getLogger("hrl")


def fill_in(config: Data) -> None:
    """Set `env` from the dataset's `env_spec`, and `eval.env` from its `eval_env_spec`.

    The config's own keys win. If it names another env, the dataset's envs are not used at all.
    """
    dataset = config.get("dataset")
    if not isinstance(dataset, str) or (folder := minari.folder_of(Path(dataset))) is None:
        return
    if not parse(Settings, {"dataset": dataset, "data": config.get("data") or {}}).data.use_env:
        return
    with reading(dataset):
        spec, eval_spec = minari.env_specs(folder)
        if spec is None:
            return
        own = config.get("env_kwargs") or {}
        if config.get("env") is None:
            config["env"], config["env_kwargs"] = spec["id"], _arguments(spec, dataset) | own
            config["wrappers"] = config.get("wrappers") or _wrappers(spec, dataset)
            _fill_in_evaluation(config, spec, eval_spec, own)
        elif str(config["env"]).rpartition(":")[2] == spec["id"]:
            find_maker(config["env"])  # the user has pointed to the module that registers it
            try:
                if missing := sorted(_arguments(spec, dataset).keys() - own):
                    log.warning(
                        "%s was recorded with other values of %s. Leave out --env to use them.",
                        dataset, ", ".join(missing),
                    )  # fmt: skip
                _fill_in_evaluation(config, spec, eval_spec, own)
            except InputError as error:
                log.warning("evaluating in the training env, since %s", error)


def _fill_in_evaluation(config: Data, spec: Data, eval_spec: Data | None, own: Data) -> None:
    """Set `eval.env` and its arguments. The user's `own` ones apply where the two specs agree."""
    evaluation = config.get("eval") or {}
    if eval_spec is None or not isinstance(evaluation, dict) or "env" in evaluation:
        return
    if eval_spec.get("additional_wrappers") != spec.get("additional_wrappers"):
        raise InputError(
            f"{config['dataset']} evaluates with other wrappers than it was recorded with. Name "
            "that env with eval.env=file.py:function, or set eval.env=null."
        )
    env, arguments = eval_spec["id"], _arguments(eval_spec, config["dataset"], "eval.env")
    if env == spec["id"]:
        env, recorded = config["env"], _arguments(spec, config["dataset"])
        arguments |= {k: x for k, x in own.items() if arguments.get(k) == recorded.get(k)}
        training = (config.get("env_kwargs") or {}).items()
        if all(key in arguments for key, _ in training):  # then changes to the training env will do
            env, arguments = None, {k: x for k, x in arguments.items() if (k, x) not in training}
    arguments |= evaluation.get("env_kwargs") or {}
    config["eval"] = evaluation | {"env": env, "env_kwargs": arguments}


def _arguments(spec: Data, dataset: str, key: str = "--env") -> Data:
    """The arguments that turn the registered env of that id into the one in `spec`."""
    name, entry = spec["id"], spec.get("entry_point")
    if ":" not in name:
        with contextlib.suppress(InputError):
            find_maker(name)  # registers the families of envs that hrl knows
    known = gymnasium.registry.get(name)
    if known is None or (isinstance(known.entry_point, str) and known.entry_point != entry):
        raise InputError(
            f"{dataset} names the env {name}, made by {entry}, which is not registered here, and a "
            f"dataset's code is never run. Add imports=MODULE for the module that registers it, or "
            f"name an env with {key}, or learn with no env by data.use_env=false."
        )
    given = {k: x for k, x in (spec.get("kwargs") or {}).items() if k != "render_mode"}
    arguments = {k: x for k, x in given.items() if k not in known.kwargs or known.kwargs[k] != x}
    if (limit := spec.get("max_episode_steps")) != known.max_episode_steps:
        arguments["max_episode_steps"] = -1 if limit is None else limit  # -1: no time limit
    return _without_code(arguments, dataset)


def _wrappers(spec: Data, dataset: str) -> list[Data]:
    wrappers = []
    applied = len(gymnasium.registry[spec["id"]].additional_wrappers)
    for wrapper in (spec.get("additional_wrappers") or [])[applied:]:
        found = _GYMNASIUM_WRAPPER.fullmatch(wrapper["entry_point"])
        name = found["name"] if found else None
        if name in _DISPLAY_WRAPPERS:
            continue
        if name not in gymnasium.wrappers.__all__ or wrapper["kwargs"] is None:
            raise InputError(
                f"{dataset} was recorded with the wrapper {wrapper['entry_point']}, and a "
                "dataset's code is never run. If you trust it, list it and the other wrappers "
                "under `wrappers`."
            )
        wrappers.append({**_without_code(wrapper["kwargs"], dataset), "type": name})
    return wrappers


def _without_code(arguments: Data, dataset: str) -> Data:
    """Refuse arguments that could make an env import code, or read an environment variable."""
    if found := _CODE_OR_VARIABLE.search(str(arguments)):
        raise InputError(
            f"{dataset} passes {found[0][:80]} to its env, and a dataset's code is never run. If "
            "you trust it, give --env, `env_kwargs` and `wrappers` yourself."
        )
    return arguments
