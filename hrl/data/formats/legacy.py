"""What is kept for runs that began under an earlier release. No other reader looks at the past."""

from hrl.data.formats.flags import EpisodeEnds, Flags


def misreading(flags: Flags, ends: EpisodeEnds) -> str:
    """How the first release misread a table, or "". It took all flags but time-outs as terminal.

    Stored runs have this text in their dataset's checksum, so it must never change. It keeps a run
    that learned from the wrong reading from resuming on the right one.
    """
    was_terminal = flags.any("terminated", "terminals", "dones") | flags.no_bootstrap
    if "is_last" in flags or not (was_terminal & ~ends.terminal).any():
        return ""
    if (was_terminal & ~ends.last).any():
        return "episodes were split at flags that do not end them"
    return "episodes that were cut counted as terminated"
