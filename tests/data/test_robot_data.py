"""LeRobot's and robomimic's datasets. The LeRobot files come from its own writer."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hrl
from hrl.core import machine
from hrl.data import disk, formats
from hrl.data.dataset import columns_of
from tests.data.lerobot.make import LENGTHS, TASKS, frame_of, task_of
from tests.support.tools import lerobot_folder, same, train, weights

VERSIONS = ("2.1", "3.0")


@pytest.mark.parametrize("kind", ["videos", "images"])
@pytest.mark.parametrize("version", VERSIONS)
def test_every_frame_is_read_as_it_was_recorded(version, kind):
    data = hrl.load_dataset(lerobot_folder(version, kind))
    assert data.terminated.tolist() == [True, False, True, False, True]  # only successes
    assert data.lengths.tolist() == [9, 13, 6, 10, 8]
    for number, length in enumerate(LENGTHS):
        episode = data.episode(number)
        steps = np.arange(len(episode) + 1).clip(max=length - 1)
        frames = [frame_of(number, step) for step in steps]
        given = {key: np.array([x[key] for x in frames]) for key in frames[0]}
        assert (episode.observations["state"] == given["observation.state"]).all()
        assert (episode.actions == given["action"][:-1]).all()
        assert (episode.rewards == given["next.reward"][:-1, 0]).all()
        assert episode.infos["is_success"].tolist() == [False, *given["next.success"][:-1, 0]]
        assert episode.observations["task"].tolist() == [task_of(number, x) for x in steps]
        for name, images in episode.observations["images"].items():
            error = np.abs(images - given[f"observation.images.{name}"].astype(int))
            assert error.mean((1, 2)).max() <= (5 if kind == "videos" else 0)  # a step adds 15


def test_decoded_frames_are_those_that_lerobot_reads():
    folder = lerobot_folder("3.0")
    seen, theirs = hrl.load_dataset(folder).observations, np.load(folder / "read.npz")
    rows = np.unique(seen["state"], axis=0, return_index=True)[1]  # a terminal frame repeats
    assert seen["task"][rows].tolist() == theirs["task"].tolist()
    for name, images in seen["images"].items():
        assert np.abs(images[rows] - theirs[f"observation.images.{name}"].astype(int)).max() <= 2


@pytest.mark.parametrize("kind", ["videos", "images"])
def test_cameras_are_scaled_to_image_size(kind):
    with formats.opened(lerobot_folder("3.0", kind), (8, 12)) as stream:
        images = stream.load().observations["images"]
    assert images["front"].shape == images["wrist"].shape == (51, 8, 12, 3)
    assert np.abs(images["wrist"][3, -1, -1] - np.array([30, 65, 200])).max() <= 5


@pytest.mark.parametrize("damage", ["missing", "cut", "pointer"])
@pytest.mark.parametrize("version", VERSIONS)
def test_damage_to_any_file_is_named(version, damage):
    folder = lerobot_folder(version)
    for path in sorted(folder.rglob("*.*")):
        if path.is_dir() or "stats" in path.name or path.name == "read.npz":
            continue
        whole = path.read_bytes()
        path.unlink()
        if damage != "missing":
            lfs = b"version https://git-lfs.github.com/spec/v1\n"
            path.write_bytes(whole[: len(whole) * 5 // 6] if damage == "cut" else lfs)
        with pytest.raises(hrl.InputError) as error:
            hrl.load_dataset(folder)
        is_unlisted = damage == "missing" and "meta/episodes/" in str(path)
        assert str(path.parents[1] if is_unlisted else path) in str(error.value)
        path.write_bytes(whole)


def test_a_file_of_another_episode_is_named(hrl_main):
    folder = lerobot_folder("2.1")
    for pattern in ("videos/*/*wrist/episode_00000[12].mp4", "data/*/episode_00000[12].parquet"):
        longer, shorter = sorted(folder.glob(pattern))
        shutil.copy(shorter, longer)
        status, _, errors = hrl_main("data", "info", str(folder))
        assert status == 2 and str(longer) in errors and "Traceback" not in errors


def edit_info(folder, change):
    info = json.loads((path := folder / "meta/info.json").read_text())
    change(info)
    path.write_text(json.dumps(info))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data_path": "../elsewhere.parquet"}, "leads out of the dataset's folder"),
        ({"codebase_version": "v1.6"}, "reads LeRobot's formats 2 and 3"),
        ({"total_episodes": 6}, "lists 5 episodes"),
        ({"video_path": None}, "cannot read .*info.json"),
    ],
)
def test_an_info_file_that_cannot_be_followed_is_refused(changes, message):
    edit_info(folder := lerobot_folder("3.0"), lambda info: info.update(changes))
    with pytest.raises(hrl.InputError, match=message):
        hrl.load_dataset(folder)


def test_next_done_terminates_only_where_a_reward_depends_on_it():
    folder = lerobot_folder("2.1", "images")
    edit_info(folder, lambda info: info["features"].pop("next.success"))
    assert hrl.load_dataset(folder).terminated.all()
    edit_info(folder, lambda info: info["features"].pop("next.reward"))
    data = hrl.load_dataset(folder)
    assert not data.terminated.any() and (data.lengths + 1).tolist() == [*LENGTHS]


def test_parts_of_an_array_and_other_features_keep_apart_from_it():
    folder, more = lerobot_folder("2.1", "images"), ("action.grip", "observation.state.q", "force")
    for path in folder.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        for key in more:
            table = table.append_column(key, pa.array([[[1.0, 2.0]]] * len(table)))
        pq.write_table(table, path)
    edit_info(folder, lambda x: x["features"].update({k: {"dtype": "float64"} for k in more}))
    data = hrl.load_dataset(folder)
    assert data.actions.shape == (46, 2) and data.observations["state_q"].shape == (51, 1, 2)
    assert data.infos.keys() == {"action_grip", "force", "is_success"}


@pytest.mark.parametrize("format", ["hrl", "d4rl", "arrays", "minari"])
def test_text_survives_every_format(format):
    seen = {"x": np.arange(5.0)[:, None], "task": np.array([TASKS[0]] * 4 + [TASKS[1]])}
    data = hrl.Dataset(seen, np.ones((4, 1)) / 2, np.array([4]), np.array([False]), np.zeros(4))
    read = hrl.load_dataset(hrl.save_dataset(data, "copy", format))
    assert read.observations["task"].tolist() == seen["task"].tolist()


def test_large_images_are_loaded_into_a_file(monkeypatch):
    in_memory = columns_of(hrl.load_dataset(folder := lerobot_folder("3.0")))
    monkeypatch.setattr(disk, "MIN_BYTES", 1000)
    for key, values in columns_of(hrl.load_dataset(folder)).items():
        assert (values == in_memory[key]).all() and values.flags.owndata != ("images" in key)
    monkeypatch.setattr(disk, "RESERVE", 2**60)
    with pytest.raises(hrl.InputError, match=r"XDG_CACHE_HOME .* larger disk\.$"):
        hrl.load_dataset(folder)


def robomimic_file(with_next=True):
    """Eleven episodes of 4 steps. The first is solved for its last two, and the others never."""
    with h5py.File("demos.hdf5", "w") as file:
        for number in range(11):
            demo, steps = file.create_group(f"data/demo_{number}"), np.arange(5)
            place = np.stack([steps, 0 * steps + number], 1) / 10
            image = np.broadcast_to(50 * steps[:, None, None, None], (5, 16, 16, 3)).astype("u1")
            for key, values in (("robot0_eef_pos", place), ("agentview_image", image)):
                demo.create_dataset(f"obs/{key}", data=values[:-1], compression="gzip")
                if with_next:
                    demo[f"next_obs/{key}"] = values[1:]
            demo["actions"], demo["states"] = place[:-1] / 2, np.zeros((4, 9))
            demo["rewards"] = demo["dones"] = np.array([0, 0, 1, 1]) * (number == 0)
            demo.attrs["num_samples"] = 4
        file["mask/train"] = np.array([b"demo_0"])
        file["data"].attrs.update(total=44, env_args='{"env_name": "Lift"}')
    return Path("demos.hdf5")


@pytest.mark.parametrize("with_next", [True, False])
def test_a_robomimic_file_is_read_in_the_order_of_its_numbers(with_next):
    data = hrl.load_dataset(robomimic_file(with_next))
    assert data.lengths.tolist() == [4] + [3 + with_next] * 10
    assert data.terminated.tolist() == [True] + [False] * 10
    assert data.masks.tolist() == [1, 1, 0, 0] + [1] * (len(data) - 4)
    last = data.episode(10)
    assert last.observations["robot0_eef_pos"].tolist() == [
        [step / 10, 1] for step in range(4 + with_next)
    ]
    assert last.observations["agentview_image"][-1, 0, 0, 0] == 50 * (3 + with_next)
    assert (last.actions == last.observations["robot0_eef_pos"][:-1] / 2).all()


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("demo_3", "should hold 44 steps, and has 40"),
        ("demo_3/actions", "`/data/demo_3` has no `actions`"),
        ("demo_3/obs", "dataset_states_to_obs"),
        ("demo_3/obs/agentview_image", "episode 3: `observations/agentview_image` is missing"),
    ],
)
def test_a_partial_robomimic_file_is_named(removed, message):
    with h5py.File(path := robomimic_file(), "a") as file:
        del file["data"][removed]
    with pytest.raises(hrl.InputError, match=rf"demos\.hdf5.*{message}"):
        hrl.load_dataset(path)


@pytest.mark.parametrize("preset", ["bc", "gcbc"])
def test_a_run_learns_the_same_with_its_images_in_a_file(preset, monkeypatch):
    settings = {"dataset": str(robomimic_file()), "agent.capacity": 100}
    if preset == "gcbc":
        settings |= {"task.achieved_goal": "agentview_image", "task.desired_goal": "info.goal"}
    train(preset, None, 4, "memory", **settings)
    monkeypatch.setattr(disk, "MIN_BYTES", 1000)
    train(preset, None, 2, "disk", **settings)
    train(preset, None, 4, "disk", **settings)
    assert same(weights("memory")["modules"], weights("disk")["modules"])
    columns = hrl.load_agent("disk").replay.columns
    in_file = {name for name, x in columns.items() if not x.flags.owndata}
    assert in_file == ({"pixels"} if preset == "bc" else {"achieved_goal", "goal"})


def test_images_that_fit_neither_memory_nor_disk_are_refused(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 2e8)  # enough for all but the images
    assert train("bc", None, 1, dataset=str(robomimic_file())).step == 1
    monkeypatch.setattr(disk, "RESERVE", 2**60)
    with pytest.raises(hrl.InputError, match=r"data\.image_size.*XDG_CACHE_HOME"):
        train("bc", None, 1, "other", dataset="demos.hdf5")


@pytest.mark.slow
def test_training_takes_far_less_memory_than_the_decoded_images():
    def peak_bytes(episodes):
        with h5py.File(f"{episodes}.hdf5", "w") as file:
            for number in range(episodes):
                demo = file.create_group(f"data/demo_{number}")
                demo["actions"] = np.linspace(-0.5, 0.5, 200)[:, None]
                demo.create_dataset("obs/image", (200, 128, 128, 3), "u1", fillvalue=200)
        program = (
            "import hrl, resource; "
            f"hrl.train('bc', steps=200, out='run-{episodes}', wandb='off', overrides="
            f"['dataset={episodes}.hdf5', 'agent.learner.batch_size=32']); "
            "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
        )
        return 1024 * int(subprocess.check_output([sys.executable, "-c", program]))

    decoded = 200 * 200 * 128 * 128 * 3
    assert peak_bytes(205) - peak_bytes(5) < decoded / 8


def test_a_policy_learns_from_lerobots_cameras_and_its_task(hrl_main):
    folder, size = str(lerobot_folder("2.1")), [16, 24]
    result = train("bc", None, 3, dataset=folder, data__image_size=size)
    assert np.isfinite(result.evaluations[-1]["eval/loss"])
    cameras = dict.fromkeys(("front", "wrist"), np.zeros((*size, 3), np.uint8))
    policy, seen = hrl.load_policy("run/best"), {"state": np.zeros(3), "images": cameras}
    changes = [
        {},
        {"task": TASKS[1]},
        *({"images": cameras | {x: y + 200}} for x, y in cameras.items()),
    ]
    assert len({tuple(policy(seen | {"task": TASKS[0]} | x)) for x in changes}) == 4
    assert "uint8 [16, 24, 3]" in hrl_main("data", "info", folder, f"data.image_size={size}")[1]
