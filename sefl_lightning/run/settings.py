"""A run's config as plain data, and what makes two runs the same."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from hydra.utils import get_object
from omegaconf import MISSING, DictConfig, OmegaConf

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.fingerprint import fingerprint

Config = dict[str, Any]

COMPONENTS = (
    "method",
    "encoder",
    "data",
    "partition",
    "optimizer",
    "channel",
    "mobility",
    "topology",
    "selection",
    "codec",
)
INPUT_FILES = ("encoder.weights", "mobility.trace", "topology.file")
PATHS = ("data.root", *INPUT_FILES)
# These change where and how a run goes, but not its result beyond rounding.
INCIDENTAL = (
    *("cache_dir", "resume", "checkpoint_seconds", "cohort_size", "logger", "data.url"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
)


def plain(config: DictConfig) -> Config:
    return {
        str(key): OmegaConf.to_container(value, resolve=True)
        if OmegaConf.is_config(value)
        else value
        for key, value in ((key, config[key]) for key in config if key != "hydra")
    }


def in_effect(config: Config) -> Config:
    """Without the keys that the chosen options ignore, and with absolute paths."""
    config = config | {group: _taken(config[group], group) for group in COMPONENTS}
    for group, key in (path.split(".") for path in PATHS):
        if config[group].get(key) is not None:
            config[group][key] = str(Path(str(config[group][key])).expanduser().resolve())
    return config | {
        "cache_dir": str(Path(str(config["cache_dir"])).expanduser().resolve()),
        "resume": None,
    }


def in_precision(config: Config, environment: Config) -> Config:
    """With "auto" settled as it was in that environment."""
    return config | {
        "trainer": config["trainer"] | {"precision": environment["precision"]},
        "inference_precision": environment["inference_precision"],
    }


def build(component: Config, **offered: Any) -> Any:
    """Call a component's target with whichever of its keys, and of `offered`, it has a use for."""
    target = _target(component)
    return target(**_accepted(target, offered | component))


def flatten(config: Config, prefix: str = "") -> Config:
    flat: Config = {}
    for key, value in config.items():
        flat |= (
            flatten(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return flat


def is_incidental(key: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in INCIDENTAL)


def job_folder(config: Config) -> str:
    """The same for the same job, whatever its place in a sweep."""
    return (
        f"{config['method']['name']}-{fingerprint(_significant(config))[:10]}-seed{config['seed']}"
    )


def identity(config: Config, data_digest: str) -> Config:
    """All that a result depends on but the seed. Contents stand in for paths."""
    settings = _significant(config) | {"data.root": data_digest}
    del settings["seed"]
    for key in INPUT_FILES:
        if settings.get(key) is not None:
            require(
                Path(settings[key]).is_file(),
                f"{key}={settings[key]} is not a file. Correct the path.",
            )
            with open(settings[key], "rb") as file:
                settings[key] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return settings


def _significant(config: Config) -> Config:
    flat = flatten(config)
    settings = {key: _canonical(value) for key, value in flat.items() if not is_incidental(key)}
    if config["codec"]["name"] == "none":  # Stored runs without a codec do not name one.
        del settings["codec.name"], settings["codec._target_"]
    for group in COMPONENTS:
        # A user who edits a component must not be handed the results of its last version.
        if not config[group]["_target_"].startswith("sefl_lightning."):
            with suppress(OSError, TypeError):  # A class typed into a notebook has no file.
                source = Path(inspect.getfile(_target(config[group]))).read_text("utf-8")
                settings[f"{group}.code"] = fingerprint(source)
    return settings


def _canonical(value: Any) -> Any:
    """1 and 1.0 are one setting."""
    if isinstance(value, list):
        return [_canonical(entry) for entry in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _taken(component: Config, group: str) -> Config:
    require(
        "_target_" in component,
        f"{group}={component['name']} names no class. Add _target_ to its YAML.",
    )
    given = {key: value for key, value in component.items() if value != MISSING}
    return {key: component[key] for key in ("name", "_target_")} | _accepted(
        _target(component), given
    )


def _target(component: Config) -> Callable[..., Any]:
    try:
        return cast(Callable[..., Any], get_object(component["_target_"]))
    except ImportError as error:
        raise InputError(
            f"Cannot import {component['_target_']} ({error.__cause__ or error}). Put its module "
            "in the working folder, in --config-dir or on PYTHONPATH."
        ) from None


def _accepted(target: Callable[..., Any], values: Config) -> Config:
    names = _parameters(target)
    return {key: value for key, value in values.items() if key in names}


def _parameters(target: Callable[..., Any]) -> set[str]:
    """A class that takes **options is taken to pass them to its parent."""
    parameters = inspect.signature(target).parameters
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    inherited = _parameters(target.__mro__[1]) if passes_on and inspect.isclass(target) else set()
    return set(parameters) | inherited
