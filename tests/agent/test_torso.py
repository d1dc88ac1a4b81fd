import torch
from torch import nn

from hrl.core.input_spec import InputSpec, NetworkConfig
from hrl.nets.torso import Torso


class Counted(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.learning, self.frozen = nn.BatchNorm1d(size), nn.BatchNorm1d(size).eval()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.frozen(self.learning(x + 1))


def test_measuring_a_torso_changes_neither_its_buffers_nor_its_modes():
    torso = Torso(InputSpec(3, config=NetworkConfig(torso=Counted)), for_actor=True)
    own = torso.layers
    assert torso.size == 3
    assert own.calls == 0 and not own.learning.running_mean.any()
    assert own.learning.training and not own.frozen.training
