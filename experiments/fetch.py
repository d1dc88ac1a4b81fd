"""What the Fetch experiments share."""

from experiments.harness import Experiment, Variant


def experiment(name: str, variants: list[Variant], every: int) -> Experiment:
    return Experiment(
        name=name,
        title=variants[0].env,
        metrics={"eval/success": "success on the last step"},
        target=0.9,
        variants=variants,
        overrides={"eval.every": every, "eval.episodes": 50},
    )
