"""Prints the reference page, from the configs and docstrings. `make reference` stores it."""

import inspect
import json

from hrl.agent.config import AgentConfig
from hrl.cli import catalogue
from hrl.core import registry
from hrl.core.config import Config
from hrl.core.schedule import Schedule
from hrl.run.config import Settings

HEAD = """# Reference

`make reference` writes this page from the source. `hrl list` shows the same in a terminal.
"""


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
    lines += ["\n## A run\n", *table(Settings)]
    lines += ["\n## A level\n", "Under `agent`, `agent.below`, and so on.\n", *table(AgentConfig)]
    lines += [
        "\n## A schedule\n",
        "It can replace a noise, a chance, a bonus's weight or PPO's rates.\n",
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
