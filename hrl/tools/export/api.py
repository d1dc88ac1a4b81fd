"""The function behind `hrl export`."""

import logging
import os
from pathlib import Path

from hrl.core import machine
from hrl.core.errors import InputError
from hrl.store import files, policy
from hrl.store.folder import RunFolder
from hrl.tools.export.step import Step

log = logging.getLogger("hrl")


def export(run: str | Path, out: str | Path, *, skill_input: bool = False) -> Path:
    """Write a run's policy to `out`, an ONNX file that needs neither hrl nor PyTorch.

    The file takes a batch of raw observations, and gives `action` in the env's own units. What a
    policy remembers between steps goes in as `state.NAME`, zeros at an episode's start, and comes
    out as `next_state.NAME`. The file is compared with `load_policy` before it is written.

    Args:
        run: A run folder, `RUN/best`, or a `policy` folder alone.
        out: A path that ends in `.onnx`. It is returned.
        skill_input: Take the top level's option or skill as the input `skill`, as
            `policy.reset(skill)` does.

    Raises:
        InputError: A module cannot be exported, and is named. Or the `onnx` extra is missing.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise InputError(f"{out} must be a file that ends in .onnx.")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it when imported
    for package in ("onnx", "onnxruntime", "onnxscript"):
        machine.extra("onnx", package, "exporting a policy")
    from hrl.tools.export import check, graph

    agent, contract = policy.load(folder := RunFolder.open(run, policy_only=True))
    for leaf in contract.spec.encoded:
        raise InputError(
            f"this policy sees through the frozen encoder {leaf.encoder and leaf.encoder.model}, "
            "which cannot be exported. Run it with hrl.load_policy."
        )
    untouched, _ = policy.load(folder)  # tracing may change a module
    step = Step(agent, contract, policy.observed(folder), skill_input)
    name = " over ".join(str(x.level.policy) for x in agent.levels())
    model = graph.build(step, name)
    worst = check.check(model, step, untouched, contract, name)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(out) as partial:
            partial.write_bytes(model.SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None
    log.info("checked against the policy: actions differ by at most %.1e.", worst)
    for kind, values in {"input": model.graph.input, "output": model.graph.output}.items():
        for line in map(graph.described, values):
            log.info("%-6s %s", kind, line)
    return out
