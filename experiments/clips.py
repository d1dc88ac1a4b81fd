"""The clips in `videos/`, each from an experiment's first seed, which is trained if need be."""

from pathlib import Path

from PIL import Image

import hrl
from experiments import catalogue, manipulation, ogbench
from experiments.harness import Experiment, Runs, parser_for

VIDEOS = Path(__file__).parents[1] / "videos"
FAR = {"video.scenario": "far", "video.episodes": 1}
DETOUR = FAR | {"video.scenario": "detour"}
CLIPS = {
    "scene.gif": (
        "arms",
        "object-planner-scene-play-oraclerep-v0",
        {"video.scenario": "task5", "video.episodes": 1, "video.max_frames": 80, "seed": 0},
    ),
    "workbench.mp4": ("workbench", "from-play", {"video.episodes": 2}),
    "large_maze.gif": ("large_maze", "planner", {**DETOUR, "video.max_frames": 130}),
    "fetch_push.mp4": ("fetch_push", "her", {"video.episodes": 4}),
    "fetch_pick.gif": ("fetch_pick", "her", {"video.episodes": 3, "video.max_frames": 17}),
    "hand_reach.mp4": ("hand_reach", "her", {"video.episodes": 3, "video.max_frames": 20}),
    "ant_u_maze.mp4": ("ant_maze", "hac", {**DETOUR, "video.max_frames": 60}),
    "ant_large.gif": ("legged", "legged-planner", {**DETOUR, "video.max_frames": 70}),
    "cube.mp4": ("ogbench", "play-cube-single-play-v0", {"video.episodes": 3}),
    "offline_planner.mp4": ("offline_mazes", "planner-large", {}),
    "hac_medium.mp4": ("medium_maze", "hac", DETOUR),
    "hac_three_levels.mp4": ("u_maze", "hac-3", DETOUR),
    "hac_reach.mp4": ("hac_reach", "hac", {}),
    "hiro.mp4": ("hiro", "hiro", DETOUR),
    "mlsh.mp4": ("bandits", "mlsh", {"eval.env_kwargs": {}}),
    "option_critic.mp4": ("four_rooms", "option-critic", {"video.episodes": 4}),
    "diayn.mp4": ("skills", "over-diayn", FAR),
    "metra.mp4": ("skills", "over-metra", FAR),
    "frontier.gif": ("wall_maze", "mega", None),
}
"""Each clip's experiment, variant and video settings. None animates the run's pictures."""


def experiment_named(name: str) -> Experiment:
    tables = {each.name: each for each in (ogbench.RUNS, manipulation.ARMS)}
    return tables.get(name) or catalogue()[name][1]


def make(name: str, runs: Path, out: Path, quick: bool) -> None:
    script, variant, settings = CLIPS[name]
    experiment, found = experiment_named(script), Runs()
    (chosen,) = (each for each in experiment.variants if each.name == variant)
    experiment.train(
        chosen, seed := chosen.seeds[0], runs / f"{'quick-' * quick}{script}", quick, found
    )
    run = found[variant, seed].path
    if settings is not None:
        hrl.record(run, out / name, overrides=settings)
        return
    first, *rest = (Image.open(path) for path in sorted(run.glob("pictures/*.png")))
    first.save(out / name, save_all=True, append_images=rest, duration=300, loop=0)


def main(argv: list[str] | None = None) -> None:
    parser = parser_for("experiments.clips", __doc__)
    parser.add_argument("--only", choices=CLIPS, help="make one clip")
    args = parser.parse_args(argv)
    out = args.runs / "quick-clips" if args.quick else VIDEOS
    out.mkdir(parents=True, exist_ok=True)
    usual = ["option_critic.mp4", "frontier.gif"] if args.quick else CLIPS
    for name in [args.only] if args.only else usual:
        make(name, args.runs, out, args.quick)


if __name__ == "__main__":
    main()
