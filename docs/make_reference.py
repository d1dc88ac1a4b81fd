"""Prints the reference page, from the configs and docstrings. `make reference` stores it."""

import inspect
import json
import re

import torch

from hrl.agent.builder import build
from hrl.agent.config import AgentConfig
from hrl.cli import catalogue
from hrl.config.run import Settings
from hrl.core import registry
from hrl.core.config import Config, parse
from hrl.core.errors import InputError
from hrl.core.schedule import Schedule
from hrl.core.spaces import Actions, Layout, Leaf, Spec
from hrl.envs.config import TaskConfig
from hrl.roles import Learner, Policy
from hrl.training.env_factory import EnvFactory

HEAD = """# Reference

`make reference` writes this page from the source. `hrl list` shows the same in a terminal.
"""
ACTIONS = (
    Actions(size=2),
    Actions(size=2, discrete=True),
    Actions(size=4, discrete=True, parts=(2, 2)),
    Actions(size=3, parts=(2,)),
)
PARTNERS = {
    "hindsight": {"relabel": "her"},
    "explorers": {"explore": "epsilon"},
    "priorities": {"priorities": "prioritized"},
    "a model": {"sources": "dyna"},
    "a memory": {"network": {"memory": "gru"}},
    "critic-only keys": {"network": {"critic_only": "x"}},
}


def learners() -> list[str]:
    """The table of learners, made by asking the builder which combinations it accepts."""
    task = EnvFactory("hrl/BitFlip-v0", {}, (), {}, TaskConfig()).probe().task
    seen = Layout(leaves=(Leaf(path=("x",), shape=(2,)),))

    def builds(name: str, actions: Actions, slots: dict) -> bool:
        agent = {"learner": name, "capacity": 10, **slots}
        if name == "option-critic":
            agent = {
                "policy": "random",
                "link": {"type": "option", "learned_end": True},
                "below": agent,
            }
        if name == "hiql":
            agent = {"policy": "hiql-subgoal", "link": "subgoal", "below": agent}
        if name in ("hiql", "gciql", "gcivl", "qrl", "crl"):
            agent.get("below", agent)["relabel"] = "her"
        spec = Spec(state=seen, goal=task.contract.spec.goal, actions=actions)
        try:
            build(parse(AgentConfig, agent), spec, task, 1, 0, torch.device("cpu"))
        except InputError:
            return False
        return True

    rows = ["| learner | paper | actions | combines with |", "|---|---|---|---|"]
    for name, cls in registry.modules().items():
        if issubclass(cls, Learner) and issubclass(cls, Policy):
            paper = re.search(r"\((arXiv [\d.]+|[^()]*\d{4}[^()]*)\)", str(cls.__doc__))
            served = [actions for actions in ACTIONS if builds(name, actions, {})]
            partners = [key for key, slots in PARTNERS.items() if builds(name, served[0], slots)]
            cells = (
                paper and paper[1],
                ", ".join(x.kind for x in served),
                ", ".join(partners) or "none of these",
            )
            rows.append(f"| [`{name}`](#{name}) | {' | '.join(cells)} |")
    return rows


def table(config: type[Config], prefix: str = "") -> list[str]:
    rows = []
    for entry in catalogue.settings_of(config):
        name, default = entry["name"], config.model_fields[entry["name"]].default
        if isinstance(default, Config):
            rows += table(type(default), f"{prefix}{name}.")[2:]
        else:
            shown = (
                "required"
                if entry["default"] == "required"
                else f"`{json.dumps(entry['default'])}`"
            )
            rows.append(f"| `{prefix}{name}` | {shown} | {entry['meaning']} |")
    return ["| key | default | meaning |", "|---|---|---|", *rows] if rows else []


def page() -> str:
    lines = [HEAD, "## Presets\n", "| name | what it is |", "|---|---|"]
    lines += [f"| `{x['name']}` | {x['summary']} |" for x in catalogue.list_presets()]
    lines += [
        "\n## Learners\n",
        "Every learner accepts images, action masks and your own torso, at any level.\n",
    ]
    lines += learners()
    lines += ["\n## A run\n", *table(Settings)]
    lines += [
        "\n## A level\n",
        "These keys go under `agent`, `agent.below`, and so on.\n",
        *table(AgentConfig),
    ]
    lines += [
        "\n## A schedule\n",
        "A [schedule](config.md#schedules) can replace many numbers, such as a noise scale.\n",
    ]
    lines += [*table(Schedule), "\n## Modules"]
    for name, cls in registry.modules().items():
        if cls.__module__.startswith("hrl."):
            roles = ", ".join(catalogue.roles_of(cls))
            lines += [f"\n### {name}\n", f"`hrl.modules.{cls.__name__}`: {roles}\n"]
            lines += [str(inspect.getdoc(cls)), *([""] if cls.Config.model_fields else [])]
            lines += table(cls.Config)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
