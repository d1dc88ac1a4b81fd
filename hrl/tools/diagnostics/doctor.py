"""`hrl doctor RUN`: what looks wrong with a run's learning, according to its folder."""

from collections.abc import Iterator
from pathlib import Path

from hrl.core.errors import InputError
from hrl.core.warning_log import read_warnings
from hrl.store.folder import RunFolder
from hrl.tools.diagnostics.history import History
from hrl.tools.diagnostics.symptoms import RULES, stabilizing_settings

Line = tuple[str, str]
"""A kind (`ok`, `note`, `warning`, `problem` or `try`) and its text."""


def examine(run: str | Path) -> Iterator[Line]:
    """Diagnose a run. This only reads files, so it builds no env and works during training."""
    if (Path(run).expanduser() / "sweep.json").exists():
        raise InputError(f"{run} holds a sweep. Name one of its runs: `hrl status {run}`.")
    folder = RunFolder.open(run)
    top = History.of(folder)
    for warning in read_warnings(folder.path):
        text = "".join(filter(str.isprintable, " ".join(warning["message"].split())))
        yield "warning", f"at step {warning['step']:,}: {text}"
    findings = [*_failure(folder, top)]
    for level in top.levels() if top.rows else ():
        for symptom in filter(None, (rule(level) for rule in RULES)):
            findings.append((symptom.kind, f"{level.path}: {symptom.description}"))
            findings += [("try", fix) for fix in symptom.fixes]
    yield from findings
    if not top.rows:
        yield "note", _why_no_diagnostics(folder, top)
    elif not findings:
        count, step = len(top.rows), top.rows[-1]["step"]
        yield "ok", f"nothing looks wrong in {count} evaluation(s), up to step {step:,}."
        if not top.is_doing_well:
            yield "note", "the score has not clearly risen either. It may only need more steps."


def _failure(folder: RunFolder, top: History) -> Iterator[Line]:
    if folder.damage or folder.record.get("status") != "failed":
        return
    error = folder.record.get("error") or "no cause was recorded."
    yield "problem", f"the run failed: {error}"
    for level in top.levels():
        if error.startswith(f"{level.path}.learner") and "NaN" in error:
            yield from (("try", fix) for fix in stabilizing_settings(level))


def _why_no_diagnostics(folder: RunFolder, top: History) -> str:
    if not any("eval/return" in row for row in top.metrics):
        return (
            f"{folder.path} has no diagnostics, since they are measured at each evaluation in an "
            "env, and it has had none. Train on, with eval.every above 0 and, if it has no env, "
            "eval.env=ID."
        )
    return (
        f"{folder.path} has no diagnostics: it was trained by an earlier hrl, or with "
        "eval.diagnostics=false. Repeat its train command with a larger --steps, and without that "
        "key, to measure them from there on."
    )
