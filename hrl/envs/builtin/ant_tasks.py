"""Mazes in which Gymnasium's ant must move a block, or fetch a key, before it can reach its goal.

Push and Fall have the layouts of HIRO (Nachum et al. 2018, arXiv 1805.08296), and KeyChest has that
of Strict Subgoal Execution. docs/envs.md lists the departures from them.
"""

from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv

from hrl.core.spaces import Array

CELL, HEIGHT, RADIUS = 8.0, 4.0, 5.0
"""The width and the height of a wall's cell, and the distance within which a place is reached."""
BLOCK_MASS, HOVER = 0.1, 0.03
"""The block has a tenth of the ant's mass, and starts just too high to touch the ground."""
SLIDES: dict[str, dict[str, Any]] = {
    "x": {"axis": "1 0 0", "range": [-CELL, CELL], "frictionloss": 0.5},
    "y": {"axis": "0 1 0", "range": [-CELL, CELL], "frictionloss": 0.5},
    "z": {"axis": "0 0 1", "range": [-CELL, 0]},
}
"""The block's joints. It cannot rise, or the ant would lift it and crawl underneath."""
POSITIONS, VELOCITIES = 15, 14
"""The ant's entries of `qpos` and `qvel`. The block's follow them."""
FIELD_OF_VIEW = 5.0
"""In degrees. From so far above, walls hide no floor, and marks above them appear in place."""
GREY, WHITE, BLACK = "0.45 0.45 0.5 1", "0.9 0.9 0.85 1", "0.05 0.05 0.1 1"
RED, GOLD, BROWN, GREEN = "0.8 0.3 0.25 1", "0.9 0.7 0.1 1", "0.3 0.15 0.05 1", "0.2 0.7 0.3 0.3"


@dataclass(frozen=True)
class Layout:
    rows: str
    """The cells, with y growing upwards: `#` a wall, `S` the start at (0, 0), `B` the block, `_` a
    chasm, `K` the key and `D` its door."""
    goal: tuple[float, float]
    slides: str = ""
    """The axes along which the block can move."""

    def cells(self, kinds: str) -> Array:
        """The centres of the cells of these kinds, [cells, 2]."""
        grid = np.array([list(row) for row in reversed(self.rows.split())]).T
        return CELL * (np.argwhere(np.isin(grid, list(kinds))) - np.argwhere(grid == "S"))


LAYOUTS = {
    "push": Layout(
        """
        #####
        ##.##
        #.B.#
        #.S##
        #####
        """,
        goal=(0, 19),
        slides="xy",
    ),
    "fall": Layout(
        """
        ####
        #..#
        #__#
        #.B#
        #S.#
        ####
        """,
        goal=(0, 27),
        slides="yz",
    ),
    "key-chest": Layout(
        """
        #######
        #.D...#
        #####.#
        #K....#
        #####.#
        #S....#
        #######
        """,
        goal=(0, 32),
    ),
}


class AntTask(MujocoEnv):
    """An ant must get within 5 of a fixed goal, to which the way is closed at first.

    Goals are the torso's x and y. The observation is the ant's 15 positions, which begin with x and
    y, and its 14 velocities. If there is a key, one more entry says whether it is held. Only the
    time limit ends an episode.

    Args:
        layout: `push`, `fall` or `key-chest`.
        reward_type: `sparse` gives 0 at the goal and -1 elsewhere. `dense` is minus the distance.
        observe_block: Append the block's displacement to the observation. The papers hide it.
        **rendering: Gymnasium's `render_mode`, `width` and `height`.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        layout: str,
        reward_type: str = "sparse",
        observe_block: bool = False,
        **rendering: Any,
    ) -> None:
        if layout not in LAYOUTS:
            raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
        if reward_type not in ("sparse", "dense"):
            raise ValueError(f"reward_type must be sparse or dense, not {reward_type!r}")
        self.layout, self.reward_type = LAYOUTS[layout], reward_type
        if observe_block and not self.layout.slides:
            raise ValueError(f"observe_block needs a block, and the layout {layout} has none")
        self.observe_block, self.goal = observe_block, np.array(self.layout.goal, float)
        self._keys, self.has_key = self.layout.cells("K"), False
        self._ground = HEIGHT if len(self.layout.cells("_")) else 0.0
        self.walls = self.layout.cells("#")[:, None] + CELL * np.array([[-0.5], [0.5]])
        self.mark_height, self.mark_size = self._ground + HEIGHT, CELL / 12
        low, high = self.walls.min((0, 1)), self.walls.max((0, 1))
        camera: dict[str, Any] = {
            "lookat": np.append((low + high) / 2, self._ground),
            "distance": ((high - low).max() - CELL) / np.radians(FIELD_OF_VIEW),
            "elevation": -90,
            "azimuth": 90,
        }
        super().__init__("ant.xml", 5, None, default_camera_config=camera, **rendering)
        self.observation_space = spaces.Dict(
            {k: spaces.Box(-np.inf, np.inf, x.shape, np.float64) for k, x in self._seen().items()}
        )

    def reset_model(self) -> Any:
        positions, velocities = self.init_qpos.copy(), self.init_qvel.copy()
        positions[:POSITIONS] += self.np_random.uniform(-0.1, 0.1, POSITIONS)
        positions[3:7] /= np.linalg.norm(positions[3:7])
        velocities[:VELOCITIES] += self.np_random.normal(0, 0.1, VELOCITIES)
        self.set_state(positions, velocities)
        self.has_key = False
        return self._seen()

    def step(self, action: Array) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self.do_simulation(action, self.frame_skip)
        place = self.data.qpos[:2]
        if len(self._keys) and not self.has_key and _distance(place, self._keys[0]) <= RADIUS:
            self.has_key = True
            self.data.mocap_pos[:, 2] = -2 * HEIGHT  # the key and its door sink under the floor
        if self.render_mode == "human":
            self.render()
        info = {"success": bool(_distance(place, self.goal) <= RADIUS)}
        return self._seen(), float(self.compute_reward(place, self.goal, info)), False, False, info

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        distance = _distance(achieved_goal, desired_goal)
        return -distance if self.reward_type == "dense" else (distance <= RADIUS) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return np.zeros(np.shape(achieved_goal)[:-1], bool)

    def _seen(self) -> dict[str, Array]:
        positions, velocities = self.data.qpos, self.data.qvel
        block = positions[POSITIONS:] if self.observe_block else []
        key = [self.has_key] * len(self._keys)
        state = np.concatenate([positions[:POSITIONS], velocities[:VELOCITIES], block, key])
        return {
            "observation": state,
            "achieved_goal": positions[:2].copy(),
            "desired_goal": self.goal.copy(),
        }

    def _initialize_simulation(self) -> tuple[Any, Any]:
        root = ElementTree.parse(self.fullpath).getroot()
        world: Any = root.find("worldbody")
        world.find("geom").attrib |= {"rgba": BLACK if self._ground else WHITE, "size": "0 0 1"}
        del world.find("geom").attrib["material"]
        world.find("light").attrib |= {"diffuse": "0.3 0.3 0.3", "specular": "0 0 0"}
        world.find("light").set("castshadow", "false")
        world.find("body").set("pos", f"0 0 {self._ground + 0.75}")
        for geom in world.find("body").iter("geom"):
            geom.set("rgba", BROWN)
        self._build(world)
        model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"))
        view = model.vis.global_
        view.fovy, view.offwidth, view.offheight = FIELD_OF_VIEW, self.width, self.height
        return model, mujoco.MjData(model)

    def _build(self, world: ElementTree.Element) -> None:
        """Add the layout's shapes to the XML element that holds the ant."""
        cells, ground = self.layout.cells, self._ground
        half, level = np.array([CELL, CELL, HEIGHT]) / 2, ground + HEIGHT / 2
        solid = {"type": "box", "conaffinity": 1}
        for place in cells("#"):  # from the floor up, so that they close the chasm's ends too
            top = (ground + HEIGHT) / 2
            _add(world, "geom", pos=[*place, top], size=[*half[:2], top], rgba=GREY, **solid)
        for place in cells(".SB") if ground else ():
            _add(world, "geom", pos=[*place, ground / 2], size=half, rgba=WHITE, **solid)
        for place in cells("B"):  # a little narrower than a cell, so that it slides between walls
            block = _add(world, "body", pos=[*place, level + HOVER])
            _add(block, "geom", size=half * [0.99, 0.99, 1], mass=BLOCK_MASS, rgba=RED, **solid)
            for axis in self.layout.slides:
                _add(block, "joint", type="slide", armature=0, damping=0, **SLIDES[axis])
        for place in cells("D"):
            door = _add(world, "body", pos=[*place, level], mocap="true")
            _add(door, "geom", size=half, rgba=GOLD, **solid)
        for place in cells("K"):
            _add(_add(world, "body", pos=[*place, ground], mocap="true"), "site", size=1, rgba=GOLD)
        disc = {"type": "cylinder", "size": [RADIUS, 0.02]}
        _add(world, "site", pos=[*self.goal, ground], rgba=GREEN, **disc)


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    as_text = {name: " ".join(map(str, np.ravel(x))) for name, x in attributes.items()}
    return ElementTree.SubElement(parent, tag, as_text)


def _distance(a: Array, b: Array) -> Array:
    return np.sqrt(np.square(a - b).sum(-1))
