"""Making envs, the goal contract, and the built-in tasks, which this import registers."""

import gymnasium

for _name, _layout, _steps in (
    ("hrl/AntFall-v0", "fall", 500),
    ("hrl/AntKeyChest-v0", "key-chest", 2000),
    ("hrl/AntPush-v0", "push", 500),
):
    gymnasium.register(
        _name,
        "hrl.envs.builtin.ant_tasks:AntTask",
        max_episode_steps=_steps,
        kwargs={"layout": _layout},
    )
gymnasium.register("hrl/BitFlip-v0", "hrl.envs.builtin.bit_flip:BitFlip")
gymnasium.register("hrl/Catch-v0", "hrl.envs.builtin.catch:Catch")
gymnasium.register("hrl/FourRooms-v0", "hrl.envs.builtin.four_rooms:FourRooms")
gymnasium.register("hrl/ImageMaze-v0", "hrl.envs.builtin.image_maze:ImageMaze")
gymnasium.register("hrl/KeyChest-v0", "hrl.envs.builtin.key_chest:KeyChest")
gymnasium.register("hrl/MovementBandits-v0", "hrl.envs.builtin.movement_bandits:MovementBandits")
gymnasium.register("hrl/Recall-v0", "hrl.envs.builtin.recall:Recall")
gymnasium.register("hrl/Workbench-v0", "hrl.envs.builtin.workbench:Workbench")
gymnasium.register(
    "hrl/WallMaze-v0",
    "hrl.envs.builtin.wall_maze:WallMaze",
    vector_entry_point="hrl.envs.builtin.wall_maze:WallMazes",
)
