"""Prints the API page, from the docstrings of the public names. `make reference` stores it."""

import inspect
import re

import hrl
from hrl.cli.catalogue import field_docstrings
from hrl.roles import ROLES

HEAD = """# API

`make reference` writes this page from the source. These names, and the built-in modules in
[`hrl.modules`](reference.md#modules), are the public interface. In shapes, B or N counts rows.
"""


def signature(name: str, function: object) -> str:
    """A function's signature without its annotations, since the docstrings describe the types."""
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    bare = [x.replace(annotation=x.empty) for x in parameters]
    return f"{name}{inspect.Signature(bare)}"


def prose(text: str | None) -> str:
    """A docstring as Markdown, with sections such as `Args:` as lists."""
    text = re.sub(r"^(Args|Returns|Raises):$", r"*\1*\n", text or "", flags=re.M)
    text = re.sub(r"\n {8}(?=\S)", " ", text)
    text = re.sub(r"^ {4}(\*?\w+):", r"- `\1`:", text, flags=re.M)
    return re.sub(r"^ {4}(?=\S)", "", text, flags=re.M)


def members(cls: type) -> list[str]:
    """The documented attributes and methods of `cls`, except those of a public parent class."""
    public = [x for x in cls.__mro__[1:] if x.__name__ in hrl.__all__]
    own = [x for x in cls.__mro__ if x.__module__.startswith("hrl.")]
    own = [x for x in own if not any(issubclass(parent, x) for parent in public)]
    rows = {}
    for base in own:
        for name, text in field_docstrings(base, inherited=False).items():
            rows.setdefault(name, (name, text))
        for name, value in vars(base).items():
            if isinstance(value, property) and value.__doc__:
                rows.setdefault(name, (name, inspect.cleandoc(value.__doc__)))
            elif inspect.isfunction(value) and value.__doc__:
                needed = "*Required.* " * getattr(value, "__isabstractmethod__", False)
                rows.setdefault(name, (signature(name, value), needed + inspect.getdoc(value)))
    return [
        f"- **`{title}`**: "
        + prose(inspect.cleandoc(text)).replace("\n", "\n  ").replace("  \n", "\n")
        for name, (title, text) in rows.items()
        if not name.startswith("_")
    ]


def section_of(value: object) -> str:
    if inspect.isfunction(value):
        return "Functions"
    if value in (*ROLES, hrl.Module, hrl.Network, hrl.Task):
        return "Modules and their roles"
    return "Errors" if issubclass(value, BaseException) else "Values and services"


def page() -> str:
    sections = {
        x: [] for x in ("Functions", "Modules and their roles", "Values and services", "Errors")
    }
    others = {"NetworkSlot": "is the type of a config key that names a `Network`."}
    for name in sorted(set(hrl.__all__) - {"modules", *others}, key=str.lower):
        value = getattr(hrl, name)
        lines = [f"\n### {name}\n"]
        lines += [f"`{signature(f'hrl.{name}', value)}`\n"] if inspect.isfunction(value) else []
        lines += [prose(inspect.getdoc(value))]
        if value in (hrl.AgentConfig, hrl.Schedule):
            lines += ["\nIts keys are in [the reference](reference.md)."]
        elif inspect.isclass(value) and (listed := members(value)):
            lines += ["", *listed]
        sections[section_of(value)] += lines
    lines = [x for title, body in sections.items() for x in (f"\n## {title}", *body)]
    lines += ["\n## Other names\n", *(f"- `hrl.{name}` {text}" for name, text in others.items())]
    return "\n".join([HEAD.rstrip(), *lines]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
