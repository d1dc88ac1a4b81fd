"""Keeping the policy with the best evaluation in the run's `best/`."""

import contextlib
import hashlib
import json
import logging
import math
from collections.abc import Callable, Mapping

from hrl.agent.agent import Agent
from hrl.config.run import RunConfig, is_loss
from hrl.core.errors import InputError, unknown
from hrl.store import policy
from hrl.store.folder import RunFolder

log = logging.getLogger("hrl")


class BestPolicy:
    """Compares evaluations with that of `best/`, whose score `run.json` keeps under `best`.

    A resume may change how the run is evaluated. The policy in `best/` then plays again, so that
    only scores of one kind are compared. `held_out` is the checksum of any held-out episodes.
    """

    def __init__(self, config: RunConfig, folder: RunFolder, held_out: int | None = None) -> None:
        self._config, self._folder, self._held_out = config, folder, held_out
        named = config.eval.best_by or (None if config.has_env else "loss")
        self._keys = ("success", "return") if named is None else (named.removeprefix("eval/"),)
        self._is_loss = is_loss(named)

    def check(self) -> None:
        """Warn if a run that has been evaluated has lost its best policy."""
        if "best" in self._folder.record and not policy.is_whole(self._folder.best):
            del self._folder.record["best"]
            log.warning(
                "%s is missing or damaged. It will hold the best of the evaluations to come.",
                self._folder.best,
            )

    def offer(
        self,
        scores: Mapping[str, float],
        play: Callable[[Agent], Mapping[str, float]],
        export: Callable[[], None],
    ) -> None:
        """Call `export` if `scores` are at least as good as those of the policy in `best/`."""
        if not (merit := self._merit(scores)):
            named = unknown("score", self._keys[0], scores)
            log.warning("no best policy is kept, since eval.best_by names an %s", named)
            return
        noted, settings = self._folder.record.get("best", {}), self._settings()
        best = noted["merit"] if noted.get("settings") == settings else self._rescore(play)
        if merit >= best:
            export()
        self._folder.note(best={"merit": max(merit, best), "settings": settings})

    def _rescore(self, play: Callable[[Agent], Mapping[str, float]]) -> list[float]:
        """Score `best/` again, unless that needs the whole agent, as losses and trials do."""
        can_play = self._config.agent.phases is None and not self._is_loss
        if can_play and policy.is_whole(self._folder.best):
            with contextlib.suppress(InputError):
                best = RunFolder.open(self._folder.best)
                agent, _ = policy.load(best, self._config.device, self._config.to_data())
                return self._merit(play(agent))
        return []

    def _merit(self, scores: Mapping[str, float]) -> list[float]:
        found = [scores[key] for key in self._keys if key in scores and math.isfinite(scores[key])]
        return [-x for x in found] if self._is_loss else found

    def _settings(self) -> str:
        """Hash everything that can change a policy's score in a resumed run."""
        if self._is_loss:  # no policy can be scored again, so it stays the best through an edit
            return f"{self._keys[0]} {self._held_out}"
        config = self._config.eval.model_dump(mode="json", exclude={"every", "diagnostics"})
        text = json.dumps([config, self._folder.record.get("code")], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]
