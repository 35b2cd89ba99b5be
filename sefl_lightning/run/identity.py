"""What makes two runs the same: their settings, the contents of their files, and their code."""

import hashlib
import os
from pathlib import Path
from typing import Any

from sefl_lightning.core.errors import require
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.core.source import PACKAGE, digests_behind
from sefl_lightning.run.components import is_built_in, load_target
from sefl_lightning.run.options import COMPONENTS, Config, targets_in
from sefl_lightning.run.settings import INPUT_FILES, PATHS, flatten
from sefl_lightning.storage.schema import component_id, is_code_key

ENGINE = f"{PACKAGE}.run.job"
# These change where and how a run goes, but not its result beyond rounding.
INCIDENTAL = (
    *("cache_dir", "resume", "checkpoint_seconds", "cohort_size", "logger"),
    *("data.url", "data.workers", "data.num_workers", "data.pin_memory"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.profiler"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.log_every_n_steps"),
)
# A run that does not use one of these does not list it.
OPTIONAL = ("local_steps", "stop_seconds", "stop_at", "trainer.")


def job_folder(config: Config) -> str:
    """The same for the same job, whatever its place in a sweep."""
    return (
        f"{config['method']['name']}-{fingerprint(_significant(config))[:10]}-seed{config['seed']}"
    )


def identity(config: Config, data: Config) -> Config:
    """All that a result depends on but the seed. `data` stands for what the data set holds."""
    settings = _significant(config)
    del settings["seed"]
    return settings | _file_digests(config, settings) | data | code_digests(config)


def is_contents_key(key: str) -> bool:
    """Whether it stands for what files hold, which can change while the command stays the same."""
    return is_code_key(key) or key in (*PATHS, "data.class_names") or key.endswith(".contents")


def code_digests(config: Config) -> Config:
    """`code` is what every run shares. Each group's is what only its own option brings."""
    shared = digests_behind(ENGINE)
    digests = {"code": fingerprint(shared)[:8]}
    for group in (*COMPONENTS, "callbacks"):
        behind = digests_behind(*map(load_target, targets_in(config[group])))
        if own := {name: digest for name, digest in behind.items() if name not in shared}:
            digests[f"{group}.code"] = fingerprint(own)[:8]
    return digests


def _significant(config: Config) -> Config:
    settings = {
        key: component_id(value) if key.endswith("._target_") else _canonical(value)
        for key, value in flatten(config).items()
        if not any(key == name or key.startswith(f"{name}.") for name in INCIDENTAL)
        and not (value is None and key.startswith(OPTIONAL))
    }
    if config["codec"]["name"] == "none":  # Stored runs without a codec do not name one.
        del settings["codec.name"], settings["codec._target_"]
    return settings


def _file_digests(config: Config, settings: Config) -> Config:
    """Ours are replaced by their contents. A user's key that names a file gains them."""
    digests = {}
    for key, value in settings.items():
        group, _, name = key.partition(".")
        if group not in COMPONENTS or group == "data" or name == "name":
            continue
        if not isinstance(value, str):
            continue
        path, ours = Path(value), is_built_in(config[group]["_target_"])
        if key in INPUT_FILES and (ours or path.is_file()):
            require(path.is_file(), f"{key}={value} is not a file. Correct the path.")
            digests[key] = _file_digest(path)
        elif not ours and os.path.isfile(path):
            digests[f"{key}.contents"] = _file_digest(path)
    return digests


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _canonical(value: Any) -> Any:
    """1 and 1.0 are one setting."""
    if isinstance(value, list):
        return [_canonical(entry) for entry in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
