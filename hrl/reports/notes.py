"""What a report says in words: its task, its method, its data, and whose scores it quotes."""

from hrl.reports.comparison import Comparison


def method(comparison: Comparison) -> str:
    """Explain how the numbers and curves were computed."""
    sentences = [
        *on_scores(comparison),
        f"A run reaches a threshold when {comparison.window} values in a row average it.",
        "Bold curves are the mean over seeds, with a band of one sample standard deviation."
        if comparison.statistic == "mean"
        else "Bold curves are the interquartile mean (IQM) over seeds, with its interval.",
        "Intervals are 95% bootstrap intervals, which are too narrow under about ten seeds.",
        "A seed that failed or ended early counts with its last values.",
    ]
    if len(comparison.tasks) > 1:
        sentences.append(
            "Runs are compared only within a task. Over tasks, each task has the same weight, and "
            "the bootstrap draws seeds within each."
        )
    if any(curve.code for curve in comparison.runs):
        sentences.append("Code is a hash of the user's files that trained a run.")
    return " ".join(sentences)


def on_scores(comparison: Comparison) -> list[str]:
    """Name the task if there is only one, and say what a score is."""
    notes = [f"Task: {task}." for task in comparison.tasks if task and len(comparison.tasks) == 1]
    if comparison.window > 1:
        notes.append(f"A run's score is the mean of its last {comparison.window} values.")
    return notes


def on_data(comparison: Comparison, brief: bool = False) -> list[str]:
    """List each `data_note` of the runs, with the variants and tasks that it is about.

    With `brief`, more than two notes become one sentence, which fits under a figure or table.
    """
    noted = [curve for curve in comparison.runs if curve.data_note]
    texts = dict.fromkeys(str(curve.data_note) for curve in noted)
    if brief and len(texts) > 2:
        if len(noted) == len(comparison.runs):
            return ["No run here used the benchmark's published data."]
        variants = ", ".join(dict.fromkeys(curve.variant for curve in noted))
        where = ", ".join(dict.fromkeys(str(curve.task) for curve in noted))
        return [f"Some runs of {variants} on {where} did not use the benchmark's published data."]
    notes = []
    for text in texts:
        names = dict.fromkeys(curve.variant for curve in noted if curve.data_note == text)
        tasks = dict.fromkeys(str(curve.task) for curve in noted if curve.data_note == text)
        who = f" of {', '.join(names)}" * (len(names) < len(comparison.variants))
        is_clear = len(tasks) == len(comparison.tasks) or all(task in text for task in tasks)
        where = "" if is_clear else f" on {', '.join(tasks)}"
        notes.append(f"Data{who}{where}: {text}")
    return notes


def credits(comparison: Comparison) -> str:
    """Say whose the published scores are."""
    notes = [
        f"Published scores: {published.credit}"
        for task, suite in comparison.suites.items()
        if (published := suite.published) and task in published.scores
        if suite.metrics[0] in comparison.metrics
    ]
    return " ".join(dict.fromkeys(notes))


def on_suites(comparison: Comparison) -> list[str]:
    """Say how to read the table of tasks by methods."""
    suites = ", ".join(dict.fromkeys(suite.name for suite in comparison.suites.values()))
    notes = [f"Footnotes say how runs differ from the protocol of {suites}."] * bool(suites)
    for name, curves in comparison.variants.items():
        if len({x.code for x in curves if x.code}) > 1 and len(comparison.tasks) > 1:
            notes.append(f"The runs of {name} differ in your files: see the code of every seed.")
    return notes
