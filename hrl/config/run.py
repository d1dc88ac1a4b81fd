"""The config of a run."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

import hrl.modules  # noqa: F401  (registers the built-in modules)
from hrl.agent.config import AgentConfig
from hrl.config import arguments
from hrl.core.config import Code, Config, Keys
from hrl.core.device import DEVICES
from hrl.core.errors import unknown
from hrl.core.schedule import Probability
from hrl.envs.config import CollectConfig, TaskConfig, Wrapper
from hrl.learn.precision import Precision

MAX_STEPS = 10**18
MAX_ENVS = 4096


def _plain(value: Any) -> Any:
    """Convert arguments to what YAML stores, so that a resumed run gets the same values."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if not isinstance(value, str | int | float | None):
        raise ValueError(
            f"a {type(value).__name__} cannot be stored in a config. "
            "Pass a function that makes the env instead."
        )
    return value


Wrappers = tuple[Annotated[Wrapper, pydantic.AfterValidator(_plain)], ...]
_PLAIN = pydantic.BeforeValidator(lambda value: _plain(value or {}))
Arguments = Annotated[dict[str, Any], _PLAIN]
ImageSide = Annotated[int, Field(gt=0, le=8192)]
Scenario = Annotated[dict[str, Any] | list[dict[str, Any]], _PLAIN]


def is_loss(score: str | None) -> bool:
    """Whether a score of an evaluation is a loss on held-out episodes, so that lower is better."""
    return str(score).removeprefix("eval/").partition("/")[0] in ("loss", "held_out")


def starts_of(scenario: Scenario) -> list[dict[str, Any]]:
    """List the reset options that a scenario's episodes take in turn."""
    return scenario if isinstance(scenario, list) else [scenario]


class DataConfig(Config):
    """How a run uses its dataset."""

    offline_steps: NonNegativeInt | None = None
    """Gradient steps on the dataset before the first env step. By default the run stays offline."""
    share: Probability | None = None
    """The dataset's share of each batch once online. By default all transitions count alike."""
    held_out: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of episodes that only measure `eval/loss`. By default 0.1 with no env, else 0."""
    labels: str | None = None
    """The array of the dataset's infos that numbers each step's skill, or `events` to find them."""
    transform: Code | None = None
    """A function from an `hrl.Dataset` of whole episodes to one that fits the env."""
    image_size: tuple[ImageSide, ImageSide] | None = None
    """The height and width that a LeRobot dataset's cameras are scaled to. By default their own."""
    use_env: bool = True
    """Use the env that a Minari dataset names. With false and no `env`, the run has none."""


class EvalConfig(Config):
    every: NonNegativeInt = 5_000
    """Env steps between evaluations. 0 turns them off, the last one too."""
    episodes: PositiveInt = Field(default=20, le=1_000_000)
    """Episodes in an evaluation, at most 1,000,000. Every evaluation plays the same ones."""
    stochastic: bool = False
    """Sample the policy's actions instead of taking its best."""
    env: Code | None = None
    """An env to evaluate and record in, in place of the training env."""
    env_kwargs: Arguments = {}  # noqa: RUF012
    """Arguments for `eval.env` or, without it, changes to `env_kwargs` in evaluation."""
    wrappers: Wrappers | None = None
    """Wrappers for evaluation and video, in place of `wrappers`. Their rewards are reported."""
    scenarios: dict[str, Scenario] = {}  # noqa: RUF012
    """Named reset options, each scored as `eval/NAME/...`. A list of them is used in turn."""
    tasks: dict[str, Scenario] = {}  # noqa: RUF012
    """Scenarios that replace the ordinary episodes. `eval/success` and so on are their means."""
    num_envs: PositiveInt = Field(default=10, le=MAX_ENVS)
    """Single envs that evaluate at once, at most 4,096. The episodes do not depend on it."""
    best_by: str | None = None
    """The score that picks the policy in `best/`. By default `success`, `return` or `loss`."""
    max_steps: PositiveInt | None = Field(default=None, le=MAX_STEPS)
    """Cut episodes at this length. By default only endless ones are cut, at 10,000 steps."""
    diagnostics: bool = True
    """Measure each level at every evaluation, for `hrl doctor`, and draw maps with every video."""

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Self:
        for name, task in self.tasks.items():
            if self.scenarios.get(name, task) != task:
                raise ValueError(f"{name!r} names both a task and another scenario. Rename one.")
        return self


class VideoConfig(Config):
    every: NonNegativeInt = 100_000
    """Env steps between videos. 0 turns them off, the last one too."""
    episodes: PositiveInt = Field(default=2, le=1_000)
    """Episodes in a video, at most 1,000."""
    max_frames: PositiveInt = Field(default=200, le=1_000_000)
    """The most frames for an episode, up to 1,000,000. Longer episodes skip steps."""
    scenario: str | None = None
    """One of `eval.scenarios` or `eval.tasks`, to record in place of ordinary episodes."""
    failed_and_solved: bool = True
    """In training, also record a failed episode beside a solved one, if there are both."""


class CheckpointConfig(Config):
    every: NonNegativeInt = 25_000
    """Env steps between checkpoints. With 0, only at the end and on a signal."""


class LogConfig(Config):
    every: PositiveInt = 1_000
    """Env steps between rows of training metrics."""
    info: Keys = ()
    """Entries of the env's `info` whose means are logged, as `train/info/KEY`."""
    tensorboard: bool = False
    """Also write to TensorBoard, in the run's `tensorboard/`."""


class WandbConfig(Config):
    mode: Literal["auto", "online", "offline", "off"] = "auto"
    """`auto` follows WANDB_MODE, or is online if you are logged in and offline if not."""
    project: str | None = None
    """The W&B project. By default WANDB_PROJECT, or `hrl`."""
    entity: str | None = None
    """The W&B user or team."""
    group: str | None = None
    """The W&B group that the run joins."""
    name: str | None = None
    """The run's name in W&B. By default the name of its folder."""
    artifact: bool = False
    """Send the final policy as an artifact."""


class Settings(Config):
    """Every setting of a run except its agent."""

    env: Code | None = None
    """A Gymnasium id, `module:Id-v0`, `file.py:function`, or the name of an OGBench dataset."""
    env_kwargs: Arguments = {}  # noqa: RUF012
    """Arguments for making the env."""
    wrappers: Wrappers = ()
    """Wrappers, innermost first: each a `type` with its arguments."""
    reset_options: Arguments = {}  # noqa: RUF012
    """The `options` of the env's reset."""
    task: TaskConfig = TaskConfig()
    dataset: str | None = None
    """A file, a folder or a Minari id, to fill replay with. Offline, `steps` counts updates."""
    data: DataConfig = DataConfig()
    imports: tuple[str, ...] = ()
    """Files and modules of your own to import, which register modules or envs."""
    steps: PositiveInt = Field(default=100_000, le=MAX_STEPS)
    """The budget, in env steps over all envs. It is rounded up to a multiple of `num_envs`."""
    seed: NonNegativeInt = 0
    """The seed from which every random stream is derived."""
    num_envs: PositiveInt = Field(default=1, le=MAX_ENVS)
    """Envs that collect at once, at most 4,096."""
    threads: PositiveInt = Field(default=1, le=1024)
    """PyTorch's CPU threads, at most 1,024. Small networks gain little from more."""
    device: Annotated[str, pydantic.Field(pattern=DEVICES)] = "cpu"
    """`cpu`, `cuda`, `cuda:N`, or `auto` for CUDA where there is one."""
    precision: Precision = "float32"
    """The precision of updates on a GPU. `tf32` and `bf16` are faster and less exact."""
    collect: CollectConfig = CollectConfig()
    eval: EvalConfig = EvalConfig()
    video: VideoConfig = VideoConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()
    wandb: WandbConfig = WandbConfig()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _settle_arguments(cls, data: Any) -> Any:
        return arguments.settle(data)

    @pydantic.model_validator(mode="after")
    def _check_scenario(self) -> Self:
        if self.video.scenario not in (None, *(named := self.eval.scenarios | self.eval.tasks)):
            message = unknown("scenario", self.video.scenario, named)
            raise ValueError(
                f"video.scenario: {message} It must be in eval.scenarios or eval.tasks."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_data(self) -> Self:
        if self.dataset is None and self.data != DataConfig():
            raise ValueError(
                "`data` says how a dataset is used, and there is none. Add dataset=PATH."
            )
        if self.data.share is not None and self.data.offline_steps is None:
            raise ValueError(
                "data.share mixes a dataset with new experience, and this run stays offline. Add "
                "data.offline_steps=0, or the step at which it is to go online."
            )
        return self

    @property
    def has_env(self) -> bool:
        """Whether there is an env to evaluate and record in. A run on a dataset may have none."""
        return self.dataset is None or bool(self.env or self.eval.env)

    def is_offline_at(self, step: int) -> bool:
        last = self.data.offline_steps
        return self.dataset is not None and (last is None or step < last)


class RunConfig(Settings):
    agent: AgentConfig

    @pydantic.model_validator(mode="after")
    def _check_precision(self) -> Self:
        if self.precision != "float32" and self.device == "cpu":
            raise ValueError(
                f"precision={self.precision} is for a GPU, and the device is the CPU. Set "
                "device=cuda or device=auto, or precision=float32."
            )
        return self

    def to_data(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
