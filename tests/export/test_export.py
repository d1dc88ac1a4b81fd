"""An exported file acts as `load_policy` does, over real episodes, or is refused by name."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import optree
import pytest
import safetensors.numpy
import torch
from click.testing import CliRunner
from gymnasium import spaces

import hrl
from hrl.cli.export import export as command
from hrl.envs.make import make_env
from hrl.tools.export.api import export
from tests.support.envs import Point, box
from tests.support.more_envs import Switches
from tests.support.tools import LINE, OFFLINE, POINT, ROOT, recorded, train

HERE, MORE = "tests.export.test_export", "tests.support.more_envs"
DTYPES = {"float": "float32", "double": "float64"}


class Cluttered(Point):
    """Has a camera, a key that nothing reads, a mask and a goal in `info`, and actions from 3."""

    def __init__(self):
        super().__init__(length=6)
        camera = spaces.Box(0, 255, (6, 6, 3), np.uint8)
        arm = spaces.Dict(place=box(2), gear=spaces.Discrete(3, start=1))
        self.observation_space = spaces.Dict(arm=arm, camera=camera, linear=box(1))
        self.action_space = spaces.Discrete(4, start=3)

    def reset(self, **settings):
        return super().reset(**settings)[0], self.extra_info()

    def step(self, action):
        self.position, self.t = self.position + 0.1 * (action - 4.5), self.t + 1
        return self.observe(), -1.0, False, self.t >= self.length, self.extra_info()

    def extra_info(self):
        return {"target": self.goal, "action_mask": self.np_random.integers(2, size=4)}

    def observe(self):
        arm = {"place": self.position.copy(), "gear": 1 + self.t % 3}
        camera = self.np_random.integers(256, size=(6, 6, 3), dtype=np.uint8)
        return {"arm": arm, "camera": camera, "linear": np.ones(1)}


class Masked(Switches):
    """Its observation has a mask for each choice."""

    def __init__(self):
        super().__init__()
        masks = spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(2)])
        self.observation_space = spaces.Dict(action_mask=masks, noise=box(2, -1, 1))

    def step(self, action):
        return self.shown, 0.0, True, False, {}


def swapped(observation):
    return observation["arm"]["place"][[1, 0]] * 2


def rounded(observation):
    return [round(float(x), 1) for x in observation]


@hrl.register("test-gated")
class Gated(hrl.Network):
    def setup(self):
        self.gate = torch.nn.Linear(self.sizes.goal, self.sizes.state)
        self.out = torch.nn.Linear(self.sizes.state, self.sizes.outputs)

    def forward(self, state, goal):
        return self.out(state * torch.nn.functional.gelu(self.gate(goal)))


@hrl.register("test-turned")
class Turned(hrl.GoalSpace):
    def embed(self, goals):
        return (torch.as_tensor(goals) @ torch.tensor([[0.6, 0.8, 1], [-0.8, 0.6, 1]])).tanh()


@hrl.register("test-awkward")
class Awkward(hrl.Policy):
    class Config(hrl.ModuleConfig):
        habit: str

    def setup(self):
        self.calls = 0

    def act(self, moment, carry):
        action = moment.inputs.tanh().cpu().numpy()
        match self.config.habit:
            case "branches":
                action = -action if action.sum() > 0 else action
            case "loops":
                action = np.stack([action[row] for row in range(len(action))])
            case "numpy":
                action = np.sin(action)
            case "counts":
                self.calls += 1
            case "starts-from-one":
                carry["gain"] = 0.9 * carry.get("gain", 0 * action + 1)
                action = action * carry["gain"]
        return hrl.Decision(action)


def flat(tree, root):
    paths, parts, _ = optree.tree_flatten_with_path(tree)
    keep = root != "observation" or not isinstance(tree, dict)
    return {".".join(map(str, (root,) * keep + x)): y for x, y in zip(paths, parts, strict=True)}


def compare(run, env, steps=50, skill=None, lanes=3, **settings):
    """Play the file in a batch whose episodes end apart, and a policy in each lane."""
    session = onnxruntime.InferenceSession(export(run, "p.onnx", skill_input=skill is not None))
    kinds = {x.name: DTYPES.get(x.type[7:-1], x.type[7:-1]) for x in session.get_inputs()}
    state = {
        x.name: np.zeros((lanes, *x.shape[1:]), kinds[x.name])
        for x in session.get_inputs()
        if x.name.startswith("state.")
    }
    envs, policies = zip(
        *[(make_env(env, settings), hrl.load_policy(run)) for _ in range(lanes)], strict=True
    )
    seen, over, taken = [None] * lanes, [True] * lanes, set()
    for step in range(steps):
        for lane in np.flatnonzero(over):
            seen[lane] = envs[lane].reset(seed=int(lanes * step + lane))
            policies[lane].reset(skill)
            for array in state.values():
                array[lane] = 0
        rows = [flat(x, "observation") | flat(info, "info") | {"skill": skill} for x, info in seen]
        given = {x: np.array([row[x] for row in rows], kinds[x]) for x in kinds if x not in state}
        names = [x.name for x in session.get_outputs()]
        found = dict(zip(names, session.run(None, given | state), strict=True))
        state = {name: found[f"next_{name}"] for name in state}
        for lane in range(lanes):
            action = policies[lane](*seen[lane])
            for name, part in flat(action, "action").items():
                np.testing.assert_allclose(found[name][lane], part, 0, 1e-5, strict=True)
            taken.add(str(action))
            observation, _, terminated, truncated, info = envs[lane].step(action)
            seen[lane], over[lane] = (
                (observation, info),
                terminated or truncated or step == lane + 1,
            )
    assert len(taken) > 1
    return [*kinds], names


def test_a_hierarchy_keeps_its_subgoal_in_its_state_and_runs_without_hrl():
    train("hac", POINT, 80, agent__link__radius=0.5)
    inputs, outputs = compare("run", POINT)
    state = ["state.agent.command", "state.agent.age", "state.started"]
    assert inputs == ["achieved_goal", "desired_goal", "observation", *state]
    assert outputs == ["action", *(f"next_{name}" for name in state)]
    alone = "import sys, onnxruntime as o; o.InferenceSession('p.onnx'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", alone], text=True).split()
    assert not {"torch", "hrl"} & {*imported}
    assert str(ROOT).encode() not in Path("p.onnx").read_bytes()

    weights = safetensors.numpy.load_file("run/policy/weights.safetensors")
    assert weights["agent.below.learner.actor.layers.0.weight"].shape == (16, 8)
    assert {"agent.normalizer.mean", "agent.link.half_width"} < weights.keys()


@pytest.mark.slow
def test_frames_a_memory_nested_keys_a_goal_function_and_info_are_all_in_the_file():
    task = {"frames": 3, "inputs": ["arm.gear", "camera"], "radius": 0.1}
    task |= {"achieved_goal": f"{HERE}:swapped", "desired_goal": "info.target"}
    train("ppo-recurrent", f"{HERE}:Cluttered", 24, task=task)
    inputs, _ = compare("run", f"{HERE}:Cluttered", 20)
    assert inputs == [
        *("arm.gear", "arm.place", "camera", "linear", "info.target", "info.action_mask"),
        *("state.agent.learner.memory", "state.started", "state.frames"),
    ]

    description = json.loads(Path("run/policy/policy.json").read_text())
    description["observation"] = []  # as the migration leaves a policy of an earlier release
    Path("run/policy/policy.json").write_text(json.dumps(description))
    with pytest.raises(hrl.InputError, match=r"earlier hrl.*larger --steps"):
        export("run", "p.onnx")


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        ("branches", r"reads the values of a tensor .* `act` \(test_export.py, line"),
        ("numpy", "calls a function of NumPy"),
        ("loops", "fixes the size of the batch"),
        pytest.param("counts", "changes its own attributes", marks=pytest.mark.slow),
        ("starts-from-one", "the file's action differed"),
    ],
)
def test_a_module_that_a_graph_would_get_wrong_is_refused_by_name(habit, reason):
    agent = {"policy": {"type": "test-awkward", "habit": habit}}
    quick = {"video.every": 0, "eval.episodes": 1, "num_envs": 1}
    hrl.train({"agent": agent}, LINE, steps=2, out="run", wandb="off", overrides=quick, quiet=True)
    Path("p.onnx").write_text("an earlier file")
    with pytest.raises(hrl.InputError, match=rf"agent.policy \(test-awkward\) cannot .*{reason}"):
        export("run", "p.onnx")
    assert Path("p.onnx").read_text() == "an earlier file"


def test_a_goal_function_that_cannot_be_traced_is_named_and_leaves_pytorch_as_it_was():
    task = {"achieved_goal": f"{HERE}:rounded", "desired_goal": [0, 0], "radius": 0.1}
    train("sac", LINE, 2, task=task)
    with pytest.raises(hrl.InputError, match=r"reads the values of a tensor .*test_export.py"):
        export("run", "p.onnx")
    assert torch.rand(2).shape == (2,)  # which `vmap` forbids


def test_bad_arguments_and_a_missing_extra_are_named(monkeypatch):
    def error(*arguments):
        raised = CliRunner().invoke(command, arguments).exception
        assert isinstance(raised, hrl.InputError)
        return str(raised)

    assert "ends in .onnx" in error("run", "--out", "policy.pt")
    assert "holds no policy" in error("run", "--out", "p.onnx")
    train("sac", LINE, 2)
    assert "no options or skills" in error("run", "--out", "p.onnx", "--skill-input")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "the `onnx` extra" in error("run", "--out", "p.onnx")


CASES = {
    "sac": (LINE, {}),
    "her": (POINT, {"agent__learner__actor": "test-gated", "task__precise": True}),
    "ddpg-her": (f"{MORE}:Painted", {}),
    "td3-her": (POINT, {"agent__goal_space": "test-turned"}),
    "a2c": (f"{HERE}:Masked", {}),
    "dqn": ("Blackjack-v1", {}),
    "iqn": (f"{MORE}:Strict", {}),
    "ppo": (f"{MORE}:Switches", {}),
    "ppo-recurrent": (LINE, {"agent__network__memory": "lstm"}),
    "bcq": (LINE, {}),
    "hiro": (POINT, {}),
    "hiql": (POINT, {"agent__below__learner__subgoal_space": 3}),
    "play": (POINT, {}),
    "mlsh": (POINT, {}),
    "option-critic": (POINT, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("preset", CASES)
def test_a_preset_acts_the_same_as_a_file(preset):
    env, more = CASES[preset]
    data = {"dataset": recorded(env)} if preset in OFFLINE else {}
    train(preset, env, 10 if data else 60, **more, **data)
    compare("run", env)


@pytest.mark.slow
@pytest.mark.parametrize(("example", "env"), [("three_levels", POINT), ("action_chunks", LINE)])
def test_an_example_acts_the_same_as_a_file(example, env):
    train(ROOT / f"examples/{example}.yaml", env, 60)
    compare("run", env)


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "skill"), [("diayn", 5), ("metra", [0.3, -2.0])])
def test_skills_that_are_drawn_at_random_become_an_input(preset, skill):
    train(preset, POINT, 30)
    with pytest.raises(hrl.InputError, match=r"agent.policy \(random\) cannot .*--skill-input"):
        export("run", "p.onnx")
    compare("run", POINT, skill=skill)


@pytest.mark.slow
def test_runs_of_the_first_release_are_exported_but_for_a_planner():
    shutil.unpack_archive(ROOT / "tests/stored/format-1.tar.xz", ".", filter="data")
    assert compare("her", "hrl/WallMaze-v0")[1] == ["action"]
    session, rng = onnxruntime.InferenceSession("p.onnx"), np.random.default_rng(0)
    many = {x.name: rng.normal(size=(3000, 2)) for x in session.get_inputs()}
    assert session.run(None, many)[0] == pytest.approx(hrl.load_policy("her")(many), abs=1e-5)
    with pytest.raises(hrl.InputError, match=r"agent.policy \(planner\) cannot be exported"):
        export("planner", "p.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "form", "outputs"),
    [
        ("sac", "dict", ["action.force", "action.tool"]),
        ("ppo", "tuple", ["action.0", "action.1"]),
    ],
)
def test_each_part_of_a_nested_action_is_an_output(preset, form, outputs):
    env, settings = "tests.support.mixed_envs:Tools", {"form": form, "mask": "flat"}
    train(preset, env, 30, env_kwargs=settings)
    assert compare("run", env, **settings)[1] == outputs


@pytest.mark.slow
def test_a_policy_that_never_saw_an_env_is_exported():
    data = hrl.load_dataset(recorded(LINE))
    arrays = hrl.Dataset(data.observations, data.actions, data.lengths, data.terminated)
    train("bc", None, 10, dataset=str(hrl.save_dataset(arrays, "arrays.h5")))
    assert compare("run", LINE) == (["observation"], ["action"])


class Clashing(Point):
    """Its keys have the names of the file's output and of its recurrent state."""

    def __init__(self):
        super().__init__()
        state = spaces.Dict(started=box(1), arm=box(3))
        self.observation_space = spaces.Dict(action=box(2), state=state, skill=box(4))

    def observe(self):
        return self.observation_space.sample()

    def step(self, action):
        return self.observe(), 0.0, True, False, {}


def test_keys_that_clash_with_the_files_own_names_get_a_prefix():
    run = train("sac", Clashing, 20, eval__every=0).path
    session, seen = onnxruntime.InferenceSession(export(run, "p.onnx")), Clashing().observe()
    arrays = {f"observation.{k}": x[None] for k, x in flat(seen, "observation").items()}
    arrays["skill"] = arrays.pop("observation.skill")
    assert {x.name for x in session.get_inputs()} == arrays.keys()
    assert session.run(["action"], arrays)[0][0] == pytest.approx(hrl.load_policy(run)(seen), 1e-4)


def test_action_ids_with_gaps_are_exported():
    ids = np.array([0, 2, 7, 7])
    data = hrl.Dataset(np.eye(5, 2), ids, np.array([4]), np.array([False]))
    run = train("bc", None, 2, dataset=str(hrl.save_dataset(data, "ids.h5"))).path
    seen = np.random.default_rng(0).normal(0, 9, (20, 2))
    session = onnxruntime.InferenceSession(export(run, "p.onnx"))
    assert np.array_equal(session.run(None, {"observation": seen})[0], hrl.load_policy(run)(seen))
