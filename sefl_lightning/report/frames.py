"""Runs as data frames."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sefl_lightning.report.intervals import estimate
from sefl_lightning.report.names import value_text
from sefl_lightning.report.runs import find_runs
from sefl_lightning.report.setting import Setting, settings_of
from sefl_lightning.report.study import Study, studies_of

log = logging.getLogger(__name__)


class Frames(NamedTuple):
    runs: pd.DataFrame
    """A row for each run."""
    rounds: pd.DataFrame
    """A row for each round of each run."""
    summary: pd.DataFrame
    """A row for each setting."""


def load_runs(*folders: str | Path, targets: Sequence[float] = ()) -> Frames:
    """The finished runs under the folders. `config_hash` and `seed` join the frames."""
    found = find_runs(folders)
    for note in found.notes:
        log.warning(note)
    studies = studies_of(settings_of(found.runs))
    rounds = pd.concat(
        [
            run.rounds.assign(config_hash=run.result["config_hash"], seed=run.seed)
            for run in found.runs
        ],
        ignore_index=True,
    )
    return Frames(runs_frame(studies), rounds, summary_frame(studies, targets))


def runs_frame(studies: Iterable[Study]) -> pd.DataFrame:
    return pd.DataFrame(
        _identity(study, setting)
        | {"seed": run.seed, "folder": str(run.folder)}
        | measures
        | _keys(setting, study.keys)
        for study in studies
        for setting in study.settings
        for run, measures in zip(setting.runs, setting.measures.to_dict("records"), strict=True)
    )


def summary_frame(studies: Iterable[Study], targets: Sequence[float]) -> pd.DataFrame:
    rows = []
    for study in studies:
        for setting in study.settings:
            row = _identity(study, setting) | {"seeds": len(setting.runs)}
            row |= _estimates(setting.measures)
            for target in targets:
                reached, costs = setting.costs_to_reach(target)
                # A mean of only the seeds that got there would flatter the setting.
                known = costs if reached == len(setting.runs) else costs * np.nan
                row[f"seeds_reaching_{target}"] = reached
                row |= _estimates(known.rename(columns={"round": "rounds"}), f"_to_{target}")
            rows.append(row | _keys(setting, study.keys))
    return pd.DataFrame(rows)


def _identity(study: Study, setting: Setting) -> dict[str, Any]:
    fields = ("config_hash", "method", "encoder", "data", "split", "rounds")
    return {"setting": study.label(setting)} | {name: setting.result[name] for name in fields}


def _keys(setting: Setting, keys: list[str]) -> dict[str, Any]:
    values = {key: setting.values[key] for key in keys if key in setting.values}
    return {
        key: value_text(value) if isinstance(value, list) else value
        for key, value in values.items()
        if not key.endswith("._target_")
    }


def _estimates(by_seed: pd.DataFrame, suffix: str = "") -> dict[str, float]:
    found = estimate(by_seed)
    columns: dict[str, float] = {}
    for name, mean, margin in zip(by_seed, found.mean, found.margin, strict=True):
        columns |= {f"{name}{suffix}": mean, f"{name}{suffix}_ci95": margin}
    return columns
