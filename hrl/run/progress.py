"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

LINE_EVERY = 30.0
"""The longest time between two plain lines, in seconds."""


class Progress:
    """Shows a run's step, speed and latest scores. `step` is where this launch begins."""

    def __init__(self, step: int, total: int, quiet: bool) -> None:
        self._first, self._step, self._total = step, step, total
        self._began = self._printed = time.monotonic()
        self._score = ""
        self._plain = not quiet and not sys.stderr.isatty()
        self._bar = tqdm(
            total=total, initial=step, unit="step", unit_scale=True, smoothing=0,
            dynamic_ncols=True, disable=quiet or self._plain,
        )  # fmt: skip

    def advance(self, step: int) -> None:
        self._bar.update(min(step, self._total) - min(self._step, self._total))
        self._step = step
        if self._plain and time.monotonic() - self._printed > LINE_EVERY:
            self._print()

    def show_scores(self, scores: dict[str, float]) -> None:
        shown = [name for name in ("success", "success_any", "return") if name in scores]
        parts = [f"{name} {scores[name]:.2f}" for name in shown]
        parts += [f"held-out loss {scores['loss']:.4g}"] if "loss" in scores else []
        self._score = "  ".join(parts)
        self._bar.set_postfix_str(self._score)
        if self._plain:
            self._print()

    def close(self) -> None:
        self._bar.close()

    def _print(self) -> None:
        self._printed = time.monotonic()
        parts = [f"step {self._step:,}/{self._total:,}", self._score]
        if self._step > self._first:
            speed = (self._step - self._first) / (self._printed - self._began)
            left = tqdm.format_interval(max(self._total - self._step, 0) / speed)
            parts += [f"{speed:,.0f} steps/s", f"{left} left"]
        print("  ".join(filter(None, parts)), file=sys.stderr, flush=True)
