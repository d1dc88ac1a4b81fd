"""What the ant needs on AntFall beyond the phase planner: to know a fall, and to keep level."""

import hrl


def fallen(step: hrl.Step):
    """Whether the ant has flipped over, or its torso has sunk below the platform."""
    return hrl.modules.flipped(step) | (step.next_observation["observation"][..., 2] < 4)


@hrl.register("keep-level")
class KeepLevel(hrl.Stage):
    """Penalises a steep tilt. An ant that rears up against the block is likely to flip over."""

    class Config(hrl.ModuleConfig):
        weight: float = 2.0
        """The weight of the amount by which the cosine of the tilt is under `least`."""
        least: float = 0.8
        """The cosine above which there is no penalty. To penalise every tilt slows the gait."""

    def process(self, batch):
        x, y = batch.next_observation.state[:, 4:6].T  # two entries of the torso's quaternion
        excess = (self.config.least - 1 + 2 * (x * x + y * y)).clip(0).astype(batch.reward.dtype)
        return batch.replace(reward=batch.reward - self.config.weight * excess)
