"""The report's section on a search."""

import warnings
from typing import Any

import optuna

from star_dist.report.figures import Figure, as_text
from star_dist.run.migrations import FORMAT_VERSION
from star_dist.storage import Location, read_record
from star_dist.tuning.record import SearchRecord
from star_dist.tuning.study import frozen

FEWEST_TRIALS = 3  # Importance means nothing until this many have completed.


def search_content(file: Location) -> tuple[dict[str, Any], dict[str, Figure | None]]:
    record = read_record(file, SearchRecord, FORMAT_VERSION)
    metric = "ACC" if record.plan.labelled else "score"
    best = record.ranked()[0]
    lines = [
        {
            "x": list(range(1, len(trial.curve) + 1)),
            "y": trial.curve,
            "mode": "lines+markers",
            "name": f"Trial {trial.number}",
            "line": {"color": "#3b76f0" if trial is best else "#98a1b0"},
        }
        for trial in sorted(record.trials, key=lambda trial: trial is best)
    ]
    title = f"{metric[0].upper()}{metric[1:]} after the epoch"
    axes = {"xaxis": {"title": {"text": "Epoch"}}, "yaxis": {"title": {"text": title}}}
    seeds = [own.score for own in (best, *record.repeats_of(best)) if own.score is not None]
    content = {"metric": metric, "trials": record.trials, "best": best, "seeds": seeds}
    return content, {"trials": {"data": lines, "layout": axes}, "importance": _importance(record)}


def _importance(record: SearchRecord) -> Figure | None:
    if len(record.ranked()) < FEWEST_TRIALS:
        return None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study, space = (
        optuna.create_study(direction="maximize"),
        record.space.including(record.defaults),
    )
    study.add_trials(frozen(trial, space) for trial in record.ranked())
    with warnings.catch_warnings(action="ignore"):  # The page itself warns about few trials.
        shares = optuna.importance.get_param_importances(study)
    names = list(shares)[::-1]
    bars = {"type": "bar", "orientation": "h", "x": [float(shares[name]) for name in names]}
    axes = {"xaxis": {"title": {"text": "Importance"}}, "yaxis": {"automargin": True}}
    layout = {**axes, "margin": {"t": 10, "r": 10, "b": 45}}
    return {"data": [{**bars, "y": list(map(as_text, names))}], "layout": layout}
