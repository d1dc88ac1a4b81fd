"""`hrl list`: the presets, examples, modules, envs and suites that a user can choose from."""

import ast
import functools
import inspect
import itertools
import json
import shlex
import textwrap
from typing import Any

from hrl import presets

Entry = dict[str, Any]


def list_presets() -> list[Entry]:
    return [{"name": n, "summary": presets.summary(path)} for n, path in presets.files().items()]


def list_examples() -> list[Entry]:
    return [
        {"name": f"examples/{x.name}", "summary": presets.summary(x).split(". ")[0], "path": str(x)}
        for x in sorted(presets.EXAMPLES.glob("*.yaml"))
    ]


def list_modules() -> list[Entry]:
    from hrl.core import registry

    return [
        {
            "name": name,
            "summary": (inspect.getdoc(cls) or "").partition("\n")[0],
            "roles": roles_of(cls),
            "settings": settings_of(cls.Config),
        }
        for name, cls in registry.modules().items()
    ]


def list_envs() -> list[Entry]:
    """The newest version of each registered env."""
    import gymnasium

    from hrl.envs.make import import_robotics

    import_robotics()
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    newest = {(spec.namespace, spec.name): spec for spec in specs}
    return [
        {"name": spec.id, "summary": str(spec.entry_point).partition(":")[0]}
        for spec in sorted(newest.values(), key=lambda spec: spec.id)
        if isinstance(spec.entry_point, str)
    ]


def list_suites() -> list[Entry]:
    from hrl.core import yaml_io
    from hrl.study import suites

    return [
        {"name": name, "summary": presets.summary(x), "tasks": list(yaml_io.read_file(x)["tasks"])}
        for name, x in suites.files().items()
    ]


KINDS = {
    "presets": list_presets,
    "examples": list_examples,
    "modules": list_modules,
    "envs": list_envs,
    "suites": list_suites,
}


def roles_of(cls: type) -> list[str]:
    from hrl.core.network import Head, Network
    from hrl.roles import ROLES

    return [role.__name__ for role in (*ROLES, Network, Head) if issubclass(cls, role)]


def settings_of(config: Any) -> list[Entry]:
    meanings = field_docstrings(config)
    return [
        {
            "name": name,
            "default": "required" if field.is_required() else _default(field),
            "meaning": " ".join((field.description or meanings.get(name, "")).split()),
        }
        for name, field in config.model_fields.items()
    ]


@functools.cache
def field_docstrings(config: type, inherited: bool = True) -> dict[str, str]:
    """The docstring under each field. Pydantic can read them too, but that slows every import."""
    bases = config.__bases__[::-1] if inherited else ()
    found = {k: x for base in bases for k, x in field_docstrings(base).items()}
    if not vars(config).get("__annotations__") or config.__module__.startswith("pydantic"):
        return found
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(config))).body
    except (OSError, TypeError, SyntaxError):  # such as a class that was typed at a prompt
        return found
    for pair in itertools.pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = text
    return found


def as_text(found: dict[str, list[Entry]], detailed: bool) -> str:
    lines = []
    for kind, entries in found.items():
        if not detailed:
            lines.append(f"{kind}:")
        if kind == "envs" and not detailed:
            lines.append(f"  {len(entries)} of them; `hrl list envs` shows all.")
            continue
        width = max(len(entry["name"]) for entry in entries) + 2
        for entry in entries:
            lines.append(f"{'' if detailed else '  '}{entry['name']:<{width}}{entry['summary']}")
            lines += [f"    {task}" for task in entry.get("tasks", ()) if detailed]
            for setting in entry.get("settings", ()) if detailed else ():
                default = f"{setting['name']}: {json.dumps(setting['default'])}"
                lines.append(f"    {default:<28} {setting['meaning']}")
        if kind == "examples":
            lines.append(f"To edit them, make a copy: cp -r {shlex.quote(str(presets.EXAMPLES))} .")
    return "\n".join(lines)


def _default(field: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(field.get_default(call_default_factory=True))
