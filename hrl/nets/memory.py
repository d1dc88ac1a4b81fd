"""The recurrent layer, for acting step by step and for learning from sequences."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from hrl.core.arrays import like, zeros
from hrl.core.errors import InputError
from hrl.core.input_spec import InputSpec
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.modes import eval_mode
from hrl.nets.torso import Torso


class Memory(nn.Module):
    """Passes inputs on as they are. It stands in where a level has no `network.memory`."""

    def __init__(self, inputs: InputSpec) -> None:
        super().__init__()
        self.outputs = inputs

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the features, [B, size], of inputs at an episode's first step."""
        return inputs

    def step(self, inputs: Tensor, carry: dict[str, Array]) -> tuple[Tensor, dict[str, Array]]:
        """Take one step in acting. Return the features, [B, size], and the state to store."""
        return inputs, {}

    def unroll(self, batch: TrainBatch) -> tuple[Tensor, Tensor]:
        """Return the features of each row's observation and next observation, [B, size]."""
        return batch.inputs, batch.next_inputs


class Recurrent(Memory):
    """A GRU or an LSTM on the torso. What follows sees its output, and the torso's too."""

    def __init__(self, inputs: InputSpec) -> None:
        super().__init__(inputs)
        c = inputs.config
        if inputs.private:
            raise InputError(
                f"{inputs.path}.network: actor and critic share one memory, which would pass on "
                "what is `critic_only`. Drop one of the two."
            )
        self.torso, self._is_lstm = Torso(inputs, for_actor=True), c.memory == "lstm"
        self.cell = (nn.LSTM if self._is_lstm else nn.GRU)(self.torso.size, c.memory_size)
        self.state_size, size = c.memory_size * (1 + self._is_lstm), c.memory_size + self.torso.size
        options = inputs.switch and slice(size - inputs.switch.stop + inputs.switch.start, size)
        shift, mixed = size - inputs.size, inputs.mixes_goals or bool(c.torso)
        views = {k: slice(x.start + shift, x.stop + shift) for k, x in inputs.goal_views.items()}
        self.outputs = InputSpec(
            size, options, path=inputs.path, goal_views={} if mixed else views, mixes_goals=mixed
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self._seen(self.torso(inputs)[None], self._fresh(len(inputs)))[0][0]

    def step(self, inputs: Tensor, carry: dict[str, Array]) -> tuple[Tensor, dict[str, Array]]:
        before = carry["memory"] if "memory" in carry else zeros(inputs, self.state_size)
        seen, after = self._seen(self.torso(inputs)[None], like(before, inputs))
        carry["memory"] = like(after, before)
        return seen[0], {"memory": before}

    def unroll(self, batch: TrainBatch) -> tuple[Tensor, Tensor]:
        assert batch.continues is not None
        ends = np.append(np.flatnonzero(~batch.continues[:-1]), len(batch.continues) - 1)
        lengths = np.diff(ends, prepend=-1)
        firsts, runs = ends + 1 - lengths, np.arange(len(ends))
        run = runs.repeat(lengths)
        time = np.arange(len(run)) - firsts[run]
        rows = self.torso(batch.inputs)
        with eval_mode(self.torso):  # these give targets, and BatchNorm cannot train on one row
            last, start = self.torso(batch.next_inputs[ends]), self._start(batch, firsts)
        padded = rows.new_zeros(lengths.max() + 1, len(runs), rows.shape[1])
        padded[time, run], padded[lengths, runs] = rows, last
        seen, _ = self._seen(padded, start)
        return seen[time, run], seen[time + 1, run]

    @torch.no_grad()
    def _start(self, batch: TrainBatch, firsts: Array) -> Tensor:
        if (lead_in := batch.lead_in) is None:
            return batch.extras["memory"][firsts]
        state = self._fresh(len(firsts)) if lead_in.memory is None else lead_in.memory.clone()
        if len(led := np.flatnonzero(lead_in.lengths)):
            lengths = lead_in.lengths[led].tolist()
            padded = pad_sequence(list(self.torso(lead_in.inputs).split(lengths)))
            packed = pack_padded_sequence(padded, lengths, enforce_sorted=False)
            state[led] = self._run(packed, state[led])[1]
        return state

    def _fresh(self, count: int) -> Tensor:
        return torch.zeros(count, self.state_size, device=self.torso.shown.device)

    def _seen(self, steps: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, state = self._run(steps, state)
        return torch.cat([outputs, steps], -1), state

    def _run(self, steps: Any, state: Tensor) -> tuple[Tensor, Tensor]:
        """Run the cell in float32. Under any autocast, cuDNN would run it in float16."""
        with torch.autocast(state.device.type, enabled=False):
            if not self._is_lstm:
                outputs, after = self.cell(steps.float(), state[None].contiguous())
                return outputs, after[0]
            halves = tuple(x.contiguous() for x in state[None].chunk(2, -1))
            outputs, after = self.cell(steps.float(), halves)
            return outputs, torch.cat(after, -1)[0]


def memory_for(inputs: InputSpec) -> Memory:
    return Recurrent(inputs) if inputs.config.memory else Memory(inputs)
