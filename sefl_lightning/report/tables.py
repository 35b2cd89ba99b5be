"""The report's tables."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sefl_lightning.report.comparison import Comparison, comparisons, sweeps
from sefl_lightning.report.exhibits import Exhibit, Kind, Table
from sefl_lightning.report.intervals import NOTHING, Estimate, estimate
from sefl_lightning.report.measures import TARGET_COSTS, UNITS, class_accuracy
from sefl_lightning.report.names import key_name, value_text
from sefl_lightning.report.setting import Setting, grouped
from sefl_lightning.report.study import Study
from sefl_lightning.storage.schema import UPLINK_FATES

FRACTION = "selection.fraction"
RESULTS = ("accuracy", "macro_f1", "traffic_bytes", "setup_bytes")
ROUND_COSTS = (
    *("seconds_a_round", "compute_seconds_a_round", "communication_seconds_a_round"),
    *("joules_a_round", "backhaul_bytes"),
)
WORST = tuple(
    f"{which}_{of}_accuracy" for of in ("class", "vehicle") for which in ("mean", "worst")
)
DIFFERENCES = {"accuracy": "Accuracy (points)"} | {
    name: UNITS[name].title
    for name in ("traffic_bytes", "setup_bytes", "seconds_a_round", "joules_a_round")
}
TARGET_RULE = (
    "Until the first scored round at or above the target, so eval_every limits the precision. "
    "Where only some seeds reached it, > marks a lower bound on the mean, with the others counted "
    "at their last round."
)


def result_tables(study: Study, targets: Sequence[float]) -> list[Kind]:
    shared = study.conditions(study.settings[0], without=study.varied)

    def whole(name: str, title: str, explanation: str, make: Callable[[], Table]) -> Kind:
        return Kind(name, title, explanation, [Exhibit(shared, study.name, make)])

    def measures(*names: str) -> Callable[[], Table]:
        return partial(_measures, study, names)

    def each(found: list[Comparison], make: Callable[[Comparison], Table]) -> list[Exhibit]:
        return [
            Exhibit(f"{one.conditions}. {one.seeds}", one.identity, partial(make, one))
            for one in found
        ]

    kinds = [
        whole(
            "results",
            "Results",
            "The last round's model. Traffic is uplink plus downlink; the set-up comes on top.",
            measures(*RESULTS),
        ),
        whole(
            "costs",
            "Time and energy",
            "Simulated. Backhaul is for the whole run.",
            measures(*ROUND_COSTS),
        ),
        whole(
            "uploads",
            "What became of the uploads",
            "As shares of all uploads.",
            measures(*(f"{fate}_share" for fate in UPLINK_FATES)),
        ),
        whole(
            "worst-class-and-vehicle",
            "Accuracy of the worst class and vehicle",
            "Classes are scored on the test set, and vehicles on their own validation images. "
            "The worst is found for each seed, then averaged.",
            measures(*WORST),
        ),
        whole(
            "to-target", "Cost to a target accuracy", TARGET_RULE, partial(_targets, study, targets)
        ),
        Kind(
            "to-target-by-fraction",
            "Cost to a target by the fraction that trains",
            f"As Table 3 of the flexible-aggregation paper. {TARGET_RULE} In brackets, the seeds "
            "that reached it.",
            each(sweeps(study, [FRACTION]), partial(_targets_by_fraction, targets=targets)),
        ),
        Kind(
            "per-class",
            "Test accuracy by class",
            "In per cent.",
            each(comparisons(study), _per_class),
        ),
    ]
    if pairs := _pairs(study):
        explanation = (
            "The first minus the second, seed by seed, on the seeds they share and under equal "
            "conditions. The intervals are not corrected for the number of comparisons."
        )
        make = partial(_differences, study, pairs)
        kinds.insert(1, whole("differences", "Paired differences", explanation, make))
    return kinds


def _labelled(
    study: Study, header: list[str], rows: list[tuple[Setting, list[str]]], text_columns: int = 1
) -> Table:
    """With a column in front for each condition that differs."""

    def conditions(setting: Setting) -> list[str]:
        return [value_text(setting.values.get(key, NOTHING)) for key in study.varied]

    return Table(
        [*map(key_name, study.varied), *header],
        [[*conditions(setting), *cells] for setting, cells in rows],
        len(study.varied) + text_columns,
    )


def _cell(setting: Setting, name: str) -> str:
    return setting.shown(name).text(UNITS[name].decimals)


def _measures(study: Study, names: Sequence[str]) -> Table:
    rows = [
        (one, [study.variant(one), str(len(one.runs)), *(_cell(one, name) for name in names)])
        for one in study.settings
    ]
    return _labelled(study, ["Method", "Seeds", *(UNITS[name].title for name in names)], rows)


def _pairs(study: Study) -> list[tuple[Setting, Setting]]:
    return [
        (first, second)
        for same in grouped(study.settings, study.condition_keys)
        for first, second in itertools.combinations(same, 2)
        if len(first.measures.index.intersection(second.measures.index))
    ]


def _differences(study: Study, pairs: list[tuple[Setting, Setting]]) -> Table:
    rows = []
    for first, second in pairs:
        seeds = first.measures.index.intersection(second.measures.index)
        gaps = first.measures.loc[seeds] - second.measures.loc[seeds]
        cells = [
            estimate(gaps[name] * UNITS[name].scale).text(UNITS[name].decimals, sign="+")
            for name in DIFFERENCES
        ]
        rows.append((first, [study.variant(first), study.variant(second), str(len(seeds)), *cells]))
    return _labelled(study, ["First", "Second", "Seeds", *DIFFERENCES.values()], rows, 2)


def _target_cells(setting: Setting, target: float) -> dict[str, str]:
    reached, costs = setting.costs_to_reach(target)
    cells = {"reached": f"{reached}/{len(setting.runs)}"}
    for cost in TARGET_COSTS:
        unit = UNITS[cost]
        found = estimate(costs[cost] * unit.scale)
        if reached == len(setting.runs):
            cells[cost] = found.text(unit.decimals)
        else:
            bound = Estimate(found.mean, np.nan).text(unit.decimals)
            cells[cost] = f"> {bound}" if reached else NOTHING
    return cells


def _percent(target: float) -> str:
    return f"{100 * target:g}%"


def _targets(study: Study, targets: Sequence[float]) -> Table:
    header = [
        "Method",
        "Target",
        "Seeds reaching it",
        *(UNITS[cost].title for cost in TARGET_COSTS),
    ]
    rows = []
    for target, one in itertools.product(targets, study.settings):
        *cells, seconds = _target_cells(one, target).values()
        setup = _cell(one, "setup_bytes")
        rows.append((one, [study.variant(one), _percent(target), *cells, setup, seconds]))
    header.insert(-1, UNITS["setup_bytes"].title)
    return _labelled(study, header, rows)


def _targets_by_fraction(comparison: Comparison, targets: Sequence[float]) -> Table:
    levels = comparison.levels([FRACTION])
    costs = {"global_rounds": "Global rounds", "round": "Edge rounds"} | {
        cost: UNITS[cost].title for cost in ("local_steps", "simulated_seconds")
    }
    rows = []
    for target in targets:
        cells = {one: _target_cells(one, target) for one in comparison.settings}
        for (cost, title), series in itertools.product(costs.items(), comparison.series()):
            found = (next((cells[one] for one in series if one in same), None) for same in levels)
            texts = [f"{own[cost]} ({own['reached']})" if own else "not run" for own in found]
            rows.append([_percent(target), title, comparison.name(series), *texts])
    fractions = [f"C = {value_text(same[0].values[FRACTION])}" for same in levels]
    return Table(["Target", "Cost", "Method", *fractions], rows, 3)


def _per_class(comparison: Comparison) -> Table:
    columns = [
        estimate([100 * class_accuracy(run) for run in one.runs]) for one in comparison.settings
    ]
    rows = [
        [str(name), *(Estimate(one.mean[label], one.margin[label]).text(1) for one in columns)]
        for label, name in enumerate(comparison.settings[0].result["classes"])
    ]
    return Table(["Class", *map(comparison.study.variant, comparison.settings)], rows, 1)
