import imageio.v3 as iio
import numpy as np
import pytest

import hrl
from hrl.envs.adapters import gl
from hrl.tools.video import drawing
from hrl.tools.video.film import DRAWN_SIZE, VideoRequest, write_videos
from tests.support.envs import Point
from tests.support.tools import train


def frames(path):
    return iio.imread(path, plugin="FFMPEG")


def filmed(episodes):
    write_videos(VideoRequest("run", "frames.npy", {"video.episodes": episodes}))
    return np.load("frames.npy").transpose(0, 2, 3, 1)


def needs_gl():
    if gl.choose_backend() is None:
        pytest.skip(gl.HOW_TO_GET_GL)


@pytest.mark.slow
def test_odd_sizes_are_padded_and_the_frame_rate_is_the_envs():
    video = train(steps=10, video__every=1000).video
    assert video.name == "step-000000010.mp4"
    assert frames(video).shape == (40, 68, 102, 3)
    assert iio.immeta(video, plugin="FFMPEG")["fps"] == 12


@pytest.mark.slow
def test_a_rollout_comes_as_an_array_and_as_a_gif_under_any_name():
    train(steps=10)
    array = hrl.rollout("run", episodes=1, overrides=["video.max_frames=10"])
    assert (array.shape, array.dtype) == ((10, 3, 67, 101), np.uint8)
    assert (array[:, :, 30:] == 90).all()
    assert (array[0, :, :12] != array[1, :, :12]).any()  # the caption
    gif = hrl.record("run", "new folder/-a: 100%d.gif", episodes=1)
    assert gif.read_bytes().startswith(b"GIF89a")


@pytest.mark.parametrize("env", ["RenderRaises", "RenderAborts"])
def test_a_broken_renderer_gives_a_drawn_view_and_training_goes_on(env, caplog):
    result = train(env=f"tests.support.envs:{env}", steps=10, video__every=1000)
    assert frames(result.video).shape == (40, DRAWN_SIZE, DRAWN_SIZE, 3)
    assert "drawn view" in caplog.text


def test_an_env_that_exists_only_in_this_process_is_recorded_here():
    assert frames(train(env=lambda: Point(), steps=10, video__every=1000).video).shape[1] == 68


def test_a_video_that_cannot_be_written_does_not_stop_training(tmp_path, caplog):
    train(steps=5)
    (tmp_path / "run" / "videos").write_text("in the way")
    assert train(steps=20, video__every=10).step == 20
    assert "no video" in caplog.text


def test_with_no_gl_the_user_is_told_how_to_get_it(monkeypatch, caplog):
    train(env="PointMaze_UMaze-v3", steps=5, eval__max_steps=5)
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert hrl.rollout("run", episodes=1).shape == (5, 3, DRAWN_SIZE, DRAWN_SIZE)
    assert "libegl1" in caplog.text


def test_a_back_end_that_does_not_work_is_passed_over(monkeypatch):
    needs_gl()
    train(env="FetchReach-v4", steps=5, eval__max_steps=2)
    monkeypatch.setenv("MUJOCO_GL", "nonsense")
    assert hrl.rollout("run", episodes=1).shape == (2, 3, 480, 480)


def test_an_episode_looks_the_same_recorded_first_and_third():
    import gc

    needs_gl()
    train(env="FetchPickAndPlace-v4", steps=5, eval__max_steps=3)
    takes = []
    for _ in range(3):
        takes.append(filmed(episodes=1))
        gc.collect()
    assert takes[0].std() > 30
    assert (takes[0] == takes[2]).all()


def bluish(frame):
    red, green, blue = frame[30:].astype(int).transpose(2, 0, 1)
    return ((blue > 150) & (blue > 3 * red) & (blue > 1.8 * green)).sum()


def test_a_subgoal_is_marked_in_the_scene_of_a_maze():
    needs_gl()
    train("planner", "PointMaze_Large-v3", 40, eval__max_steps=2)
    assert bluish(filmed(episodes=1)[-1]) > 30


def test_other_envs_show_subgoals_in_an_inset():
    train("hiro", "Pendulum-v1", 60, eval__max_steps=3)
    frame = filmed(episodes=1)[-1]
    marked = (frame == drawing.SUBGOALS[0]).all(-1)
    assert marked[300:, 300:].sum() == marked.sum() > 0
