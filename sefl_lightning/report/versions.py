"""Short names for versions of code, wherever the runs of one option differ in it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from sefl_lightning.report.runs import Run
from sefl_lightning.storage.schema import is_code_key, release_of

ENGINE = "code"


@dataclass
class Version:
    key: str
    option: str
    digest: str | None
    label: str
    runs: list[Run]
    is_newest: bool

    @property
    def first_finished(self) -> datetime:
        return datetime.fromtimestamp(min(run.finished for run in self.runs))


def versions_of(runs: Iterable[Run]) -> list[Version]:
    """Oldest first for each option. An option with one version has none."""
    runs = sorted(runs, key=_age)
    keys = sorted({key for run in runs for key in run.result["settings"] if is_code_key(key)})
    options: dict[tuple[str, ...], dict[str | None, list[Run]]] = defaultdict(dict)
    for key in keys:
        for run in runs:
            if key == ENGINE or not _known_by_release(run):
                digest = run.result["settings"].get(key)
                options[key, *_option(run, key)].setdefault(digest, []).append(run)
    found = []
    for (key, option, *_), by_digest in options.items():
        if len(by_digest) == 1:
            continue
        number = 0
        for place, (digest, same) in enumerate(by_digest.items(), 1):
            number += not _known_by_release(same[0])
            label = str(digest) if _known_by_release(same[0]) else f"v{number}"
            found.append(Version(key, option, digest, label, same, place == len(by_digest)))
    return found


def _known_by_release(run: Run) -> bool:
    return run.result["format_version"] == 1


def _age(run: Run) -> tuple[object, ...]:
    release = [part.zfill(9) for part in release_of(run.result).split(".")]
    return run.result["format_version"], release, run.finished


def _option(run: Run, key: str) -> list[str]:
    """Its name, then its classes."""
    settings, group = run.result["settings"], key.removesuffix(ENGINE)
    classes = (own for own in settings if own.startswith(group) and own.endswith("._target_"))
    return [settings.get(f"{group}name", ""), *sorted(settings[own] for own in classes if group)]
