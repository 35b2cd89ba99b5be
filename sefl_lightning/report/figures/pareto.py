"""Each setting's last accuracy against all its bytes, and the settings that no other beats."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sefl_lightning.report.comparison import Comparison, comparisons
from sefl_lightning.report.exhibits import Exhibit, Kind
from sefl_lightning.report.figures import style
from sefl_lightning.report.measures import MIB, UNITS
from sefl_lightning.report.names import method_name, method_order
from sefl_lightning.report.setting import Setting, grouped
from sefl_lightning.report.study import Study

# What a method may choose for itself in order to save bytes. The data and the network stay fixed.
CHOICES = (
    *("encoder.", "optimizer.", "selection.", "budget_mib", "rounds", "local_epochs"),
    *("batch_size", "eval_every", "data.rotation", "data.brightness", "data.flip"),
    *("trainer.precision", "inference_precision"),
)
TICKS = (0, 50, 70, 80, 90, 95, 97, 98, 99, 99.5, 99.8, 100)
# Keeps a score of 100% on the axis.
ERROR_FLOOR = 0.3


def pareto_figures(study: Study) -> list[Kind]:
    free = [key for key in study.condition_keys if key.startswith(CHOICES)]
    exhibits = [
        Exhibit(one.conditions, one.identity, partial(_draw, one))
        for one in comparisons(study, panels=free)
        if len(grouped(one.settings, ["method.name"])) > 1
        and all(setting.shown("traffic_bytes").mean > 0 for setting in one.settings)
    ]
    explanation = (
        "A point for each setting, whatever its encoder, budget, codec or length. "
        "No setting is both cheaper and more accurate than one on the front."
    )
    return [Kind("pareto", "Accuracy against total bytes", explanation, exhibits)]


def front(points: np.ndarray) -> np.ndarray:
    """Of rows (cost, accuracy), those more accurate than all that cost no more. Cheapest first."""
    points = points[np.lexsort((-points[:, 1], points[:, 0]))]
    best_before = np.maximum.accumulate(np.append(-np.inf, points[:-1, 1]))
    return points[points[:, 1] > best_before]


def _draw(comparison: Comparison) -> Figure:
    figure, grid = style.panel_grid(2, panel_width=4.0)
    figure.set_figheight(4.2)
    methods = sorted(
        grouped(comparison.settings, ["method.name"]), key=lambda same: method_order(same[0].method)
    )
    legend: dict[str, Artist] = {}
    for axes, cost in zip(grid, ("traffic_bytes", "traffic_and_setup_bytes"), strict=True):
        _scale(axes, cost)
        best = front(_points(comparison.settings, cost)[:, :2])
        axes.step(*best.T, where="post", color=style.GREY, linewidth=4, zorder=1)
        for place, same in enumerate(methods):
            colour, marker = style.look(same[0].method)
            look: dict[str, Any] = {"color": colour, "marker": marker, "linestyle": "none"}
            x, y, margin = _points(same, cost).T
            bars = np.minimum([margin, margin], [y, 100 - y])
            axes.errorbar(x, y, bars, elinewidth=0.8, zorder=3 - place / 100, **look)
            axes.plot(*front(np.stack([x, y], axis=1)).T, color=colour, linewidth=0.8)
            legend[method_name(same[0].method)] = Line2D([], [], **look)
        style.plain_log_ticks(axes.xaxis)
    scores = _points(comparison.settings, "traffic_bytes")[:, 1]
    grid[0].set_ylim(max(0, 2 * scores.min() - 101), 100 - (100 - scores.max()) / 2)
    grid[0].set_ylabel(f"{UNITS['accuracy'].title}, stretched near 100")
    legend["Pareto front"] = Line2D([], [], color=style.GREY, linewidth=4)
    return style.finish(figure, legend, f"{comparison.conditions}. {comparison.seeds}")


def _scale(axes: Axes, cost: str) -> None:
    axes.set_xscale("log")
    axes.set_xlabel(UNITS[cost].title)
    axes.set_yscale(
        "function",
        functions=(
            lambda score: -np.log(np.maximum(100 + ERROR_FLOOR - score, 1e-9)),
            lambda place: 100 + ERROR_FLOOR - np.exp(-place),
        ),
    )
    axes.set_yticks(TICKS, [f"{tick:g}" for tick in TICKS])


def _points(settings: list[Setting], cost: str) -> np.ndarray:
    """Rows of MiB, accuracy and its margin."""
    rows = []
    for setting in settings:
        spent, accuracy = setting.measures["traffic_bytes"].mean(), setting.shown("accuracy")
        spent += setting.measures["setup_bytes"].mean() * (cost != "traffic_bytes")
        rows.append((spent / MIB, accuracy.mean, accuracy.margin))
    return np.array(rows)
