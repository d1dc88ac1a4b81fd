"""What a report says in words: its method, where its data is from, and whose scores it quotes."""

from hrl.reports.tables import Study

METHOD = (
    "A seed's score is the mean of its last {window} values, and it reaches a threshold when "
    "{window} in a row average that. IQM is the interquartile mean over seeds. {intervals} "
    "are 95% bootstrap intervals, which are too narrow under about ten "
    "seeds. A seed that failed or ended early counts with its last values."
)
TASKS = (
    " Runs are compared only within a task. Over tasks, each task has the same weight, and the "
    "bootstrap draws seeds within each."
)
INTERVALS = {"iqm": "Bands, and the columns low and high,", "mean": "The columns low and high"}
MEAN = " Curves are the mean over seeds, with a band of one sample standard deviation (std)."
CODE = " Code is a hash of the user's files that trained a run."


def method(study: Study) -> str:
    has_code = any(curve.code for curve in study.runs)
    text = METHOD.format(window=study.window, intervals=INTERVALS[study.statistic])
    return (
        text + MEAN * (study.statistic == "mean") + TASKS * (len(study.tasks) > 1) + CODE * has_code
    )


def on_data(study: Study) -> list[str]:
    """Each `data_note` of the runs, with the variants and the tasks that it is about."""
    found = []
    for note in dict.fromkeys(curve.data_note for curve in study.runs if curve.data_note):
        runs = [curve for curve in study.runs if curve.data_note == note]
        names = dict.fromkeys(curve.variant for curve in runs)
        places = dict.fromkeys(str(curve.task) for curve in runs)
        who = f" of {', '.join(names)}" * (len(names) < len(study.variants))
        is_clear = len(places) == len(study.tasks) or all(task in note for task in places)
        where = "" if is_clear else f" on {', '.join(places)}"
        found.append(f"Data{who}{where}: {note}")
    return found


def on_data_briefly(study: Study) -> list[str]:
    """For under a figure or a table, where more than two notes would crowd out the rest."""
    if len(whole := on_data(study)) <= 2:
        return whole
    runs = [curve for curve in study.runs if curve.data_note]
    if len(runs) == len(study.runs):
        return ["No run here used the benchmark's published data."]
    names = ", ".join(dict.fromkeys(curve.variant for curve in runs))
    places = ", ".join(dict.fromkeys(str(curve.task) for curve in runs))
    return [f"Some runs of {names} on {places} did not use the benchmark's published data."]


def credits(study: Study) -> list[str]:
    """Whose the published scores are."""
    found = [
        f"Published scores: {suite.published.credit}"
        for task, suite in study.suites.items()
        if suite.published and task in suite.published.scores and suite.metrics[0] in study.metrics
    ]
    return list(dict.fromkeys(found))


def on_suites(study: Study) -> list[str]:
    """How to read the table of methods by tasks."""
    found = [f"Each entry is the mean over seeds, and over the last {study.window} values of each."]
    if names := dict.fromkeys(suite.name for suite in study.suites.values()):
        found[0] += f" The notes say how runs differ from the protocol of {', '.join(names)}."
    for name, curves in study.variants.items():
        if len({x.code for x in curves if x.code}) > 1 and len(study.tasks) > 1:
            found.append(f"The runs of {name} differ in your files: see the code of every seed.")
    return [*found, *credits(study)]
