import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import hrl.envs  # noqa: F401
from hrl.envs.builtin.four_rooms import CELLS, FourRooms
from hrl.envs.builtin.key_chest import KeyChest
from hrl.envs.builtin.maze_plan import MazePlan
from hrl.envs.builtin.movement_bandits import MOVES, MovementBandits
from hrl.envs.builtin.wall_maze import WallMaze

DRAWING = "#######\n#G....#\n#####.#\n#S....#\n#######"


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize(
    "name", ["BitFlip", "FourRooms", "KeyChest", "MovementBandits", "WallMaze"]
)
def test_a_built_in_task_keeps_gymnasiums_interface(name):
    check_env(gymnasium.make(f"hrl/{name}-v0", render_mode="rgb_array").unwrapped)


def test_four_rooms_has_104_cells_and_slips_a_third_of_the_time():
    env, places = FourRooms(), []
    for seed in range(1500):
        env.reset(seed=seed, options={"start": (3, 3)})
        places.append(tuple(env.step(3)[0]["achieved_goal"]))
    assert len(CELLS) == 104
    assert len(set(places)) == 4
    assert places.count((4, 9)) / 1500 == pytest.approx(2 / 3, abs=0.04)


@pytest.mark.parametrize("seed", range(8))
def test_a_search_of_all_moves_earns_the_best_return_of_the_bandits(seed):
    env = MovementBandits(share_of_best=True)
    target = env.reset(seed=seed, options={"task": seed})[0][2 + 2 * (seed % 2) :][:2]
    ways, best = {(0, 0): []}, None
    while best is None:
        ways = {
            tuple(np.clip(place + 10 * move, -10, 10).round()): [*way, action]
            for place, way in ways.items()
            for action, move in enumerate(MOVES)
        }
        paid = [
            way
            for place, way in ways.items()
            if np.linalg.norm(np.divide(place, 10) - target) <= 0.25
        ]
        best = paid[0] if paid else None
    assert sum(env.step(action)[1] for action in (best + [0] * 50)[:50]) == pytest.approx(1)


@pytest.mark.parametrize(("size", "distance"), [(10, 22), (20, 80), (2, 3)])
def test_each_seed_gives_a_maze_without_loops_whose_goal_is_that_far(size, distance):
    plans = [MazePlan.generated(size, distance, seed) for seed in range(8)]
    assert {plan.distance for plan in plans} == {distance}
    assert {len(plan.walls) for plan in plans} == {(2 * size + 1) ** 2 - (2 * size**2 - 1)}
    assert len({plan.walls.tobytes() for plan in plans}) == (8 if size > 2 else 2)


def test_a_point_never_enters_or_jumps_a_wall():
    plan, rng = MazePlan.generated(4, None, 0), np.random.default_rng(0)
    points = np.zeros((50, 2))
    for _ in range(200):
        moved = plan.move(points, rng.uniform(-0.95, 0.95, points.shape))
        corner = np.stack([moved[:, 0], points[:, 1]], 1)
        for a, b in ((points, corner), (corner, moved)):
            low, high = np.minimum(a, b)[:, None], np.maximum(a, b)[:, None]
            assert not ((high > plan.walls[:, 0]) & (low < plan.walls[:, 1])).all(-1).any()
        points = moved
    assert points.max() > 2


def test_a_drawn_maze_is_walked_round_its_wall():
    env = WallMaze(drawing=DRAWING, end_at_goal=True)
    seen, _ = env.reset(seed=0)
    assert env.step([0, 1])[0]["achieved_goal"][1] == pytest.approx(0.35, abs=0.01)
    for action in ([1, 0], [1, 0], [1, 0], [0, 1], [-1, 0], [-1, 0]):
        seen, *_ = env.step(action)
    last = env.step((seen["desired_goal"] - seen["achieved_goal"]) / 0.95)
    assert (env.plan.distance, *last[1:]) == (5, 0, True, False, {"success": True})


def test_a_drawing_may_be_typed_loosely():
    loose = "\ufeff\r\n" + "".join(
        f"   {x.replace('.', ' ').lower()}  \r\n" for x in DRAWING.split()
    )
    assert (MazePlan.drawn(loose).walls == MazePlan.drawn(DRAWING).walls).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("#.#", "###", "no path"), ("S.", ".S", "2nd, 4th"), ("G.", "G", "odd"), ("G.", "Gx", "'X'")],
)
def test_a_faulty_drawing_is_refused_with_the_cause(old, new, message):
    with pytest.raises(ValueError, match=message):
        MazePlan.drawn(DRAWING.replace(old, new))


def test_many_copies_at_once_move_as_one_does_and_reset_themselves():
    many, one = gymnasium.make_vec("hrl/WallMaze-v0", 1, length=9), WallMaze(length=9)
    many.reset(seed=3)
    one.reset(seed=3)
    for action in np.random.default_rng(0).uniform(-1, 1, (9, 1, 2)):
        ours, theirs = many.step(action), one.step(action[0])
        assert (ours[0]["achieved_goal"][0] == theirs[0]["achieved_goal"]).all()
        assert [x[0] for x in ours[1:4]] == list(theirs[1:4])
    assert ours[3][0]
    assert (many.step(action)[0]["achieved_goal"][0] == one.reset()[0]["achieved_goal"]).all()


def test_the_door_is_a_wall_until_the_key_is_fetched():
    env = KeyChest("#########\n#K.SD..G#\n#########", length=99)

    def push(way, steps):
        for _ in range(steps):
            seen, reward, ended, _, info = env.step(np.array([way, 0.0]))
            if ended:
                break
        return seen["observation"], reward, ended, info["success"]

    for _ in range(2):  # a reset puts the key back
        env.reset(seed=0)
        (x, _, key), *outcome = push(1, 20)
        assert 1 < x < 1.5 and not key and outcome == [-1, False, False]
        assert push(-1, 6)[0][2] == 1
        assert push(1, 20)[1:] == (0, True, True)


@pytest.mark.parametrize(
    ("row", "message"), [("#S.G.K#", "one D"), ("#SDK.G#", "with the door shut")]
)
def test_a_key_chest_with_no_door_or_with_the_key_behind_it_is_refused(row, message):
    with pytest.raises(ValueError, match=message):
        KeyChest(f"#######\n{row}\n#######")
