"""The skill that each step of a dataset belongs to, as `data.labels` names it."""

from collections.abc import Iterator

import numpy as np

from hrl.agent.agent import Agent
from hrl.core.batch import Batch
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data.dataset import Dataset, Labels, Location, Stream, flatten
from hrl.envs.offline import recorded
from hrl.envs.task.env_task import EnvTask
from hrl.modules.events.finder import RestEvents, find_in_batches
from hrl.modules.links.options import BehaviourLink

EVENTS = "events"
MAX_LABELS = 1024


def read_labels(stream: Stream, task: EnvTask, key: str) -> Labels:
    """Read the labels under `key` of the dataset's infos or, for `events`, find them."""
    if key == EVENTS:
        return _event_labels(stream, task)
    name = "infos/" + key.replace(".", "/").removeprefix("infos/").removeprefix("info/")
    pieces = [_recorded_labels(piece, where, name) for piece, where in stream]
    labels = Labels(*map(np.concatenate, zip(*pieces, strict=True)))
    if labels.skill.max() < 0:
        raise InputError(f"{stream.name}: `{name}` is negative in every step, so it labels none.")
    return labels


def check_labels(agent: Agent, stream: Stream) -> Iterator[str]:
    """Refuse labels that are missing, unused or unfit for the agent. Yields notices."""
    links = _behaviour_links(agent)
    for link in (x for x in links if not x.actions.discrete):
        raise link.refuse(
            "has skills that are vectors, and a dataset's data.labels are whole numbers. Set "
            f"{link.path}.vector=false and {link.path}.skills to their count, or dataset=null."
        )
    if stream.labels is None:
        for link in links:
            raise link.refuse(
                "must know which option or skill each step of the dataset belongs to. Set "
                f"data.labels to the name of an array in its infos, or to `{EVENTS}`."
            )
        return
    if len(links) > 1:
        raise links[1].refuse(f"cannot share data.labels with {links[0]}. Set dataset=null.")
    if not links and not any(isinstance(x, RestEvents) for x in agent.modules()):
        raise InputError(
            "data.labels is for options, skills and `object-planner`, and this agent has none of "
            "them. Remove it."
        )
    used = np.unique(stream.labels.skill[stream.labels.skill >= 0])
    for link in links:
        key, count = f"{link.path}.{link.count_key}", link.actions.size
        if used[-1] >= count:
            raise link.refuse(
                f"has {count} {link.count_key}, numbered from 0, and data.labels goes up to "
                f"{used[-1]}. Set {key}={used[-1] + 1}."
            )
        if spare := sorted({*range(count)} - {*used.tolist()}):
            yield (
                f"{key} is {count}, and no step has the label {' or '.join(map(str, spare))}. "
                f"Such {link.count_key} are not cloned, and learn only online."
            )


def usable_steps(agent: Agent, steps: Batch) -> Batch:
    """Options and skills use only labelled steps, so an episode is cut before each gap."""
    if not _behaviour_links(agent):
        return steps
    known = steps.extras["label"] >= 0
    return steps.replace(cut=steps.cut | ~np.append(known[1:], True))[known]


def _behaviour_links(agent: Agent) -> list[BehaviourLink]:
    return [x for x in agent.modules() if isinstance(x, BehaviourLink)]


def _recorded_labels(piece: Dataset, where: Location, name: str) -> Labels:
    """An observation's label is that of the action taken there. An episode's last has none."""
    infos = flatten(piece.infos, "infos")
    if name not in infos:
        raise InputError(
            f"data.labels: {where.name} has no array `{name}`. Its infos are: "
            f"{', '.join(infos) or 'none'}. Name one, or set data.labels={EVENTS} to find skills."
        )
    if infos[name][0].size != 1:
        raise where.error(name, f"has shape {infos[name].shape[1:]}. A label is one whole number.")
    values, last = infos[name].ravel().astype(float), np.cumsum(piece.lengths + 1) - 1
    values[last] = -1
    wrong = ~np.isfinite(values) | (values != values.round())
    where.reject(name, wrong, "is not a whole number. Give a step with no label -1.")
    where.reject(name, values >= MAX_LABELS, f"is over {MAX_LABELS - 1}. Number skills from 0.")
    ends = np.append(values[:-1] != values[1:], False)
    ends[last - 1] = piece.terminated != 0  # a time limit interrupts a skill, and does not end it
    return Labels(np.delete(values, last).clip(min=-1).astype(np.int16), np.delete(ends, last))


def _event_labels(stream: Stream, task: EnvTask) -> Labels:
    """Label each step with the kind of the event that it leads to."""
    goal = task.contract.spec.goal
    if not goal.size or any(leaf.is_image for leaf in goal.leaves):
        raise InputError(
            f"data.labels={EVENTS} finds events in the achieved goal, so it needs goals that are "
            "numbers. Name them with task.achieved_goal and task.desired_goal."
        )
    _, found = find_in_batches(recorded.transitions(stream, task), task)
    if not len(found.kind):
        raise InputError(
            f"data.labels={EVENTS} found no events in {stream.name}: no entry of the achieved goal "
            "rests, moves by more than the task's tolerance, and rests again. Use data in which "
            "objects are moved, or record labels."
        )
    skill: Array = np.full(stream.steps, -1, np.int16)
    for lead, last, kind in zip(found.lead, found.last, found.kind, strict=True):
        skill[lead : last + 1] = kind
    return Labels(skill, np.isin(np.arange(stream.steps), found.last))
