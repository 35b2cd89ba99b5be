"""Scores as a run goes on."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sefl_lightning.report.comparison import Comparison, comparisons
from sefl_lightning.report.exhibits import Exhibit, Kind
from sefl_lightning.report.figures import style
from sefl_lightning.report.intervals import estimate
from sefl_lightning.report.measures import UNITS
from sefl_lightning.report.setting import Setting
from sefl_lightning.report.study import Study
from sefl_lightning.storage.schema import CLASS_METRICS

PANELS = ["partition.alpha", "selection.fraction", "channel.threshold"]
COSTS = {
    "rounds": ("round", "The global model's test accuracy at each scored round."),
    "bytes": ("traffic_bytes", "Uplink plus downlink so far, without set-up or backhaul."),
    "bytes-with-setup": ("traffic_and_setup_bytes", "The same, with the set-up paid first."),
    "seconds": ("simulated_seconds", "Counted compute and communication, not the wall clock."),
}


def curve_figures(study: Study) -> list[Kind]:
    panelled = [one for one in comparisons(study, panels=PANELS) if _has_curves(one)]
    kinds = [
        Kind(
            f"accuracy-against-{name}",
            f"Accuracy against {UNITS[cost].title.partition(' (')[0].lower()}",
            explanation,
            [
                Exhibit(one.conditions, one.identity, partial(_accuracy, one, cost))
                for one in panelled
            ],
        )
        for name, (cost, explanation) in COSTS.items()
    ]
    roadside = [
        Exhibit(one.conditions, one.identity, partial(_scores, one))
        for one in comparisons(study)
        if _has_curves(one) and one.settings[0].values.get("topology.name") == "rsu"
    ]
    explanation = "As Fig. 3 of the flexible-aggregation paper, by edge round."
    return [*kinds, Kind("scores-by-round", "Four scores by round", explanation, roadside)]


def _has_curves(comparison: Comparison) -> bool:
    return any(one.runs[0].rounds["test_accuracy"].count() > 1 for one in comparison.settings)


def _accuracy(comparison: Comparison, cost: str) -> Figure:
    panels, series = comparison.levels(PANELS), style.styled_series(comparison)
    thresholds = len(comparison.levels(PANELS[-1:]))
    columns = thresholds if 1 < thresholds < style.MAX_COLUMNS else style.MAX_COLUMNS
    figure, grid = style.panel_grid(len(panels), columns)
    for axes, panel in zip(grid, panels, strict=True):
        if axes is not grid[0]:
            axes.sharex(grid[0])
        for one in series:
            for setting in one.within(panel):
                _curve(axes, setting, one, cost, "accuracy")
        axes.set_title(style.panel_title(comparison, panel, PANELS))
        style.label_y(axes, UNITS["accuracy"].title)
    for axes in grid[:-columns]:
        axes.set_xlabel("")
    note = ""
    if cost != "round":
        note = " Each point is a round, at the seeds' mean cost; the marker is the last."
        spent = np.concatenate([line.get_xdata() for axes in grid for line in axes.lines])
        if spent.min() > 0 and spent.max() > 40 * spent.min():
            grid[0].set_xscale("log")
            grid[0].autoscale(axis="x")
            style.plain_log_ticks(grid[0].xaxis)
    return _finish(figure, comparison, series, note)


def _scores(comparison: Comparison) -> Figure:
    series = style.styled_series(comparison)
    figure, grid = style.panel_grid(len(CLASS_METRICS), 2)
    for axes, score in zip(grid, CLASS_METRICS, strict=True):
        for one in series:
            _curve(axes, one.settings[0], one, "round", score)
        axes.set(xlabel="Edge rounds", ylabel=UNITS[score].title)
    return _finish(figure, comparison, series)


def _curve(axes: Axes, setting: Setting, series: style.Series, cost: str, score: str) -> None:
    by_seed = [
        run.rounds.assign(
            traffic_and_setup_bytes=run.rounds["traffic_bytes"] + run.result["setup_bytes"]
        )
        for run in setting.runs
    ]
    found = estimate([rounds[f"test_{score}"] * 100 for rounds in by_seed])
    scored = ~np.isnan(found.mean)
    x = estimate([rounds[cost] for rounds in by_seed]).mean[scored] * UNITS[cost].scale
    mean, margin = found.mean[scored], found.margin[scored]
    axes.fill_between(x, mean - margin, mean + margin, color=series.colour, alpha=0.13, linewidth=0)
    axes.plot(x, mean, markevery=[-1], **series.line)
    axes.set_xlabel(UNITS[cost].title)
    if cost == "round":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))


def _finish(
    figure: Figure, comparison: Comparison, series: list[style.Series], note: str = ""
) -> Figure:
    style.keep_within_percent(figure.axes[0])
    return style.finish(
        figure,
        {one.name: Line2D([], [], **one.line) for one in series},
        f"{comparison.conditions}. {comparison.seeds}{note}",
    )
