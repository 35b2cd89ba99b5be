"""The settings on one data set, and the labels that tell them apart.

A setting's keys are of two kinds. Those that a method chooses for itself make its *variant*. The
rest are the *conditions*, and only settings under equal conditions are compared.
"""

from collections.abc import Collection, Iterable

from sefl_lightning.report.names import assignment, method_name, method_order, value_order
from sefl_lightning.report.setting import Setting, grouped


def is_variant_key(key: str) -> bool:
    if key.startswith("selection."):
        return key != "selection.fraction"
    return key.startswith(("method.", "codec.")) or key in ("policy", "topology.aggregator")


class Study:
    def __init__(self, settings: list[Setting]) -> None:
        self.keys = list(dict.fromkeys(key for setting in settings for key in setting.values))
        self.variant_keys = [key for key in self.keys if is_variant_key(key)]
        self.condition_keys = [key for key in self.keys if not is_variant_key(key)]
        self.varied = _telling(settings, self.condition_keys)
        """The conditions that differ."""
        self._qualifiers = {
            same[0].method: _telling(same, self.variant_keys)
            for same in grouped(settings, ["method.name"])
        }
        self.settings = sorted(
            settings,
            key=lambda setting: (
                [value_order(setting.values.get(key)) for key in self.varied],
                self.variant_order(setting),
            ),
        )
        self.name: str = settings[0].result["data"]

    def variant(self, setting: Setting, without: Collection[str] = ()) -> str:
        """The method, and its own keys wherever its runs differ in them."""
        own = _assignments(setting, self._qualifiers[setting.method], without)
        return method_name(setting.method) + (f" ({own})" if own else "")

    def variant_order(self, setting: Setting) -> tuple[object, ...]:
        own = [value_order(setting.values.get(key)) for key in self._qualifiers[setting.method]]
        return method_order(setting.method), own

    def conditions(self, setting: Setting, without: Collection[str] = ()) -> str:
        """The data, the encoder and the length, and whatever else differs within the study."""
        always = ("data.name", "data.split", "encoder.name", "encoder.image_size", "rounds")
        return _assignments(setting, dict.fromkeys((*always, *self.varied)), without)

    def label(self, setting: Setting) -> str:
        return ", ".join(filter(None, [self.variant(setting), _assignments(setting, self.varied)]))

    def unlabelled(self) -> dict[str, list[str]]:
        """The keys that labels leave out for having one value: everyone's, then each method's."""
        found = {"All methods": _constant(self.settings, self.condition_keys)}
        for same in grouped(self.settings, ["method.name"]):
            found[method_name(same[0].method)] = _constant(same, self.variant_keys)
        return found


def studies_of(settings: list[Setting]) -> list[Study]:
    studies = [Study(same) for same in grouped(settings, ["data.name"])]
    return sorted(studies, key=lambda study: study.name)


def follows(settings: list[Setting], key: str, leaders: Iterable[str]) -> bool:
    """Whether the leaders' values settle this key's."""
    return all(len(grouped(same, [key])) == 1 for same in grouped(settings, leaders))


def _differs(settings: list[Setting], key: str) -> bool:
    return len(grouped((setting for setting in settings if key in setting.values), [key])) > 1


def _constant(settings: list[Setting], keys: list[str]) -> list[str]:
    values = {key: value for setting in settings for key, value in setting.values.items()}
    return [
        assignment(key, values[key])
        for key in keys
        if key in values and not key.endswith("._target_") and not _differs(settings, key)
    ]


def _telling(settings: list[Setting], keys: list[str]) -> list[str]:
    """Those that differ, but for classes and absences that a group's option already implies."""

    def tells(key: str) -> bool:
        options = grouped(settings, [f"{key.partition('.')[0]}.name"])
        within_an_option = any(len(grouped(same, [key])) > 1 for same in options)
        return within_an_option or (_differs(settings, key) and not key.endswith("._target_"))

    return list(filter(tells, keys))


def _assignments(setting: Setting, keys: Iterable[str], without: Collection[str] = ()) -> str:
    return ", ".join(
        assignment(key, setting.values[key])
        for key in keys
        if key in setting.values and key not in without
    )
