"""A run's folder: who may write to it, and whether it holds this run or another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.run import releases
from sefl_lightning.run.components import is_built_in
from sefl_lightning.run.identity import is_contents_key
from sefl_lightning.run.options import Config
from sefl_lightning.run.settings import flatten
from sefl_lightning.storage.schema import is_code_key, read_json, write_json


class RunFolder:
    def __init__(self, path: Path, named_by_job: bool = False) -> None:
        """A folder that is `named_by_job` was not chosen by the user, so a neighbour will do."""
        self.path, self._named_by_job = path, named_by_job
        self.checkpoint = path / "checkpoint.ckpt"
        self.in_use = self
        """The folder that the run went to."""

    @contextmanager
    def claimed(self, settings: Config, seed: int, resuming: bool) -> Iterator["RunFolder"]:
        """Locked for this run. After an edit to its code or files, a job gets a folder beside."""
        stem, dash, end = self.path.name.rpartition("-seed")
        name = f"{stem or end}-{fingerprint(settings)[:6]}{dash}{end * bool(dash)}"
        beside = RunFolder(self.path.with_name(name))
        if not (self._named_by_job and beside.read("run.json")):
            with self._locked():
                changed = self._changed(settings, seed)
                if not (self._named_by_job and changed and all(map(is_contents_key, changed))):
                    self.require_same_run(settings, seed, resuming)
                    yield self
                    return
        self.in_use = beside
        with beside.claimed(settings, seed, resuming):
            yield beside

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".lock"):
            yield

    def remove_if_unused(self) -> None:
        for path in {self.path, self.in_use.path}:
            if path.is_dir() and {own.name for own in path.iterdir()} <= {".lock"}:
                (path / ".lock").unlink(missing_ok=True)
                with suppress(FileNotFoundError):  # Another of the run's processes was first.
                    path.rmdir()

    def read(self, name: str) -> dict[str, Any] | None:
        return read_json(self.path / name) if (self.path / name).exists() else None

    def write(self, name: str, content: dict[str, Any]) -> None:
        write_json(self.path / name, content)

    def finished(self, rounds: int) -> dict[str, Any] | None:
        """Its result, if it has run so many rounds or was stopped for good."""
        result = self.read("result.json")
        return result if result and (result["rounds"] == rounds or result["stopped_by"]) else None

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
        config = asked | releases.config_of_today(manifest, stored)
        config["trainer"] = asked["trainer"] | config["trainer"]
        for key in overridden:
            require(
                key in flatten(asked) or key in asked,
                f"{key} cannot be set on resuming. Leave it out.",
            )
            *groups, name = key.split(".")
            own, wanted = config, asked
            for group in groups:
                own, wanted = own.setdefault(group, {}), wanted[group]
            if not _same_option(own.get(name), wanted[name]):
                own[name] = wanted[name]
        return config

    def require_same_run(self, settings: Config, seed: int, resuming: bool) -> None:
        """No run overwrites another. A resumed run may only grow longer."""
        manifest, changed = self._manifest(), self._changed(settings, seed)
        if manifest is None:
            return
        before, now = manifest["settings"] | {"seed": manifest["seed"]}, settings | {"seed": seed}
        grows = resuming and changed == ["rounds"] and now["rounds"] > before["rounds"]
        edited = [key.removesuffix(".code") for key in changed if is_code_key(key)]
        only_contents = all(map(is_contents_key, changed))
        if only_contents and any(key == "code" or _is_ours(manifest, key) for key in edited):
            raise releases.needs_its_release(manifest, self.path, "our code has changed")
        if manifest["format_version"] == 1 and (only_contents or grows):
            if not (resuming and self.finished(now["rounds"])):
                releases.require_same_computation(manifest, self.path)
            if changed == ["data.root"]:
                raise releases.needs_its_release(
                    manifest, self.path, "its data, or how that is read, has changed"
                )
        if grows:
            result = self.read("result.json") or {}
            require(
                not result.get("stopped_by"),
                f"This run was ended by {result.get('stopped_by')}. Start a new one.",
            )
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

    def _manifest(self) -> dict[str, Any] | None:
        return self.read("run.json") or self.read("result.json")

    def _changed(self, settings: Config, seed: int) -> list[str]:
        if (manifest := self._manifest()) is None:
            return []
        before, now = manifest["settings"] | {"seed": manifest["seed"]}, settings | {"seed": seed}
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        if manifest["format_version"] == 1:
            changed = [key for key in changed if releases.differs_from_format_1(key, before, now)]
        return sorted(changed, key=is_code_key)


def _is_ours(manifest: Config, group: str) -> bool:
    return is_built_in(manifest["config"].get(group, {}).get("_target_", ""))


def _same_option(stored: Any, asked: Any) -> bool:
    """Naming a group's option again keeps the keys that the run set in it."""
    named = isinstance(stored, dict) and isinstance(asked, dict) and "name" in stored
    return named and stored["name"] == asked.get("name")


def _difference(key: str, before: Any, now: Any) -> str:
    if is_contents_key(key):
        return f"{key} has other contents"
    return f"{key} was {before}, and is now {now}"
