"""A torso for an upper level, which has no use for what the legs are doing."""

import torch


class PlaceAndGoal(torch.nn.Module):
    """Keeps the last six inputs: the achieved goal, the goal and their difference."""

    pure = True  # it only computes with tensors, so its updates may be compiled

    def __init__(self, width):
        super().__init__()

    def forward(self, inputs):
        return inputs[:, -6:]
