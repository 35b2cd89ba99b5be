"""A run's folder: who may write to it, and whether it holds this run or another."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.run.settings import PATHS, Config, flatten
from sefl_lightning.storage.atomic import atomic_write

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.ckpt"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".lock"):
            yield

    def remove_if_unused(self) -> None:
        if self.path.is_dir() and {path.name for path in self.path.iterdir()} <= {".lock"}:
            (self.path / ".lock").unlink(missing_ok=True)
            with suppress(FileNotFoundError):  # Another of the run's processes was first.
                self.path.rmdir()

    def read(self, name: str) -> dict[str, Any] | None:
        path = self.path / name
        try:
            content = json.loads(path.read_bytes())
            version = content["format_version"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is corrupt or not ours. Move it away, or use another folder."
            ) from None
        require(
            version == FORMAT_VERSION,
            f"{path} is from a later release of sefl-lightning. Upgrade it.",
        )
        return content

    def write(self, name: str, content: dict[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION} | content, indent=2, allow_nan=False)
        with atomic_write(self.path / name) as file:
            file.write(f"{text}\n".encode())

    def resumed_config(self, asked: Config, overridden: Sequence[str]) -> Config:
        """The config that the run began with, and on top of it the keys that the user typed."""
        manifest = self.read("run.json")
        if manifest is None:
            raise InputError(
                f"resume={self.path} holds no run. Point it at a folder with a run.json."
            )
        if "experiment" in overridden:  # It may set any key, so all of them are compared.
            return asked
        stored = yaml.safe_load(manifest.get("exact_config", "")) or manifest["config"]
        config = asked | stored  # A stored run may be older than a key.
        config["trainer"] = asked["trainer"] | config["trainer"]
        for key in overridden:
            require(
                key in flatten(asked) or key in asked,
                f"{key} cannot be set on resuming. Leave it out.",
            )
            group, _, name = key.partition(".")
            if name:
                config[group][name] = asked[group][name]
            elif not isinstance(asked[key], dict) or asked[key].get("name") != config[key].get(
                "name"
            ):
                config[key] = asked[key]
        return config

    def require_same_run(self, settings: Config, seed: int, resuming: bool) -> None:
        """No run overwrites another. A resumed run may only grow longer."""
        manifest = self.read("run.json") or self.read("result.json")
        if manifest is None:
            return
        before, now = manifest["settings"] | {"seed": manifest["seed"]}, settings | {"seed": seed}
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        if resuming and changed == ["rounds"] and now["rounds"] > before["rounds"]:
            require(
                manifest.get("can_add_rounds"),
                "This run cannot take more rounds: its method or schedule planned for "
                f"{before['rounds']}. Start a new run with rounds={now['rounds']}.",
            )
        elif changed:
            differences = "; ".join(
                _difference(key, before.get(key), now.get(key)) for key in changed[:5]
            )
            cure = "Resume it as it was, or start a new run." if resuming else "Use another folder."
            raise InputError(f"{self.path} holds a run with other settings ({differences}). {cure}")


def _difference(key: str, before: Any, now: Any) -> str:
    return (
        f"{key} has other contents"
        if key in PATHS or key.endswith(".code")
        else f"{key} was {before}, and is now {now}"
    )
