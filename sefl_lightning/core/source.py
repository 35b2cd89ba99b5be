"""Digests of source code, ours and the user's, so that no result outlives an edit.

A digest covers a module and all that it imports, but for installed libraries. Comments, docstrings
and layout do not count.
"""

import ast
import json
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, resolve_name
from itertools import filterfalse
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.core.live_source import module_name, read_live

PACKAGE = "sefl_lightning"
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Source:
    path: Path
    stamp: tuple[int, int]
    digest: str
    imports: frozenset[str]


_sources: dict[str, Source] = {}
"""As each module was when first seen, which is the version that this process runs."""
_not_modules: set[str] = set()
"""Classes and functions that our modules import from one another."""


def source_digest(*things: Any) -> str:
    return fingerprint(digests_behind(*things))


def digests_behind(*things: Any) -> dict[str, str]:
    """By module, for these classes, functions, modules or names of modules."""
    digests: dict[str, str] = {}
    waiting = [module_name(thing) for thing in things]
    for thing in things:
        if module_name(thing) == "__main__" and not isinstance(thing, str):
            waiting += read_live(thing, digests)
    seen = {"__main__", ""}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        if source := _source(name):
            digests[name] = source.digest
            waiting += [*source.imports, *_imported_at_run_time(name)]
    return digests


def is_ours(thing: Any) -> bool:
    return module_name(thing).partition(".")[0] == PACKAGE


def is_users(thing: Any) -> bool:
    """Defined neither here nor in an installed library."""
    name = module_name(thing)
    return name == "__main__" or (not is_ours(name) and _source(name) is not None)


def known_modules() -> int:
    return len(_sources)


def forget_edited_modules() -> bool:
    """If a user's file has changed since it was imported, all of theirs are imported afresh."""
    theirs = {name: source for name, source in _sources.items() if not is_ours(name)}
    if edited := any(_stamp(source.path) != source.stamp for source in theirs.values()):
        _forget(list(theirs))
    return edited


def forget_modules_in(folder: Path) -> None:
    _forget([name for name, own in _sources.items() if own.path.is_relative_to(folder)])


def _forget(names: list[str]) -> None:
    for name in filterfalse(is_ours, names):
        _sources.pop(name, None)
        # Python takes its compiled copy for current if the second and the size are the same.
        if compiled := getattr(sys.modules.pop(name, None), "__cached__", None):
            Path(compiled).unlink(missing_ok=True)


def _source(name: str) -> Source | None:
    if (
        name not in _sources
        and name not in _not_modules
        and not _is_library(name.partition(".")[0])
        and (path := _file(name))
    ):
        stamp = _stamp_when_imported(name) or _stamp(path)
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        try:
            digest, imports = _read(path.read_bytes(), package)
        except SyntaxError:  # It fails by itself, if it is ever imported.
            return None
        _sources[name] = Source(path, stamp, digest, imports)
    elif name not in _sources and is_ours(name):
        _not_modules.add(name)
    return _sources.get(name)


def _is_library(top: str) -> bool:
    """Quickly, for one that is imported already."""
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    installed = any(f"{os.sep}{folder}{os.sep}" in file for folder in LIBRARY_FOLDERS)
    return installed and top != PACKAGE and top not in _installed_by_hand()


def _stamp(path: Path) -> tuple[int, int]:
    return (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else (0, 0)


def _stamp_when_imported(name: str) -> tuple[int, int] | None:
    """If the module's compiled copy shows that the file was edited after its import."""
    module = sys.modules.get(name)
    compiled = Path(getattr(module, "__cached__", None) or "")
    if module and module.__file__ and compiled.is_file() and not sys.dont_write_bytecode:
        header, now = compiled.read_bytes()[:16], Path(module.__file__).stat()
        flags, second, size = (int.from_bytes(header[at : at + 4], "little") for at in (4, 8, 12))
        if not flags and (second, size) != (int(now.st_mtime), now.st_size):
            return second, size
    return None


def _file(name: str) -> Path | None:
    """Found without importing anything."""
    top, *below = name.split(".")
    if not top or top in sys.stdlib_module_names:
        return None
    try:
        spec = find_spec(top)
    except ValueError:  # A module that was made in memory.
        return None
    if spec is None:
        return None
    candidates = [
        candidate
        for folder in spec.submodule_search_locations or ()
        for stem in [Path(folder, *below)]
        for candidate in (stem / "__init__.py", *([stem.with_suffix(".py")] if below else []))
    ]
    if not below and spec.origin and spec.origin.endswith(".py"):
        candidates = [Path(spec.origin)]
    path = next(filter(Path.is_file, candidates), None)
    if path and LIBRARY_FOLDERS & set(path.parts) and top not in {PACKAGE, *_installed_by_hand()}:
        return None
    return path


@cache
def _installed_by_hand() -> set[str]:
    """Packages that came from a folder or a repository. They can change under one version."""
    names = set()
    for origin in Path(sysconfig.get_path("purelib")).glob("*.dist-info/direct_url.json"):
        record = origin.with_name("RECORD")
        if "archive_info" not in json.loads(origin.read_bytes()) and record.is_file():
            files = (line.partition(",")[0] for line in record.read_text("utf-8").splitlines())
            names |= {file.partition("/")[0].removesuffix(".py") for file in files}
    return names


def _read(content: bytes, package: str) -> tuple[str, frozenset[str]]:
    """Its digest and what it imports, in one walk.

    The digest is the same in every release of Python, which adds only fields that start out empty.
    """
    words: list[str] = []
    imports: set[str] = set()
    waiting: list[Any] = [ast.parse(content)]
    while waiting:
        kind = type(node := waiting.pop())
        if kind is list:
            kept = [own for own in node if type(own) is not ast.Expr or not _is_docstring(own)]
            words.append(f"[{len(kept)}")
            waiting += kept
        elif isinstance(node, ast.AST):
            fields = {
                key: own
                for key in node._fields
                if (own := getattr(node, key, None)) not in (None, [])
            }
            words += (kind.__name__, *fields)
            waiting += fields.values()
            if kind in (ast.Import, ast.ImportFrom, ast.Call):
                imports.update(_imported_by(node, package))
        else:
            words.append(repr(node))
    return fingerprint("\0".join(words)), frozenset(imports)


def _imported_by(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        with suppress(ImportError):  # A relative import, tried from outside a package.
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Call) and _names_an_import(node.func):
        yield from (str(own.value) for own in node.args[:1] if isinstance(own, ast.Constant))


def _names_an_import(function: ast.expr) -> bool:
    return getattr(function, "attr", getattr(function, "id", "")) in ("import_module", "__import__")


def _imported_at_run_time(name: str) -> list[str]:
    """What a user's module holds, by whatever means it got it."""
    if is_ours(name) or name not in sys.modules:
        return []
    held = list(vars(sys.modules[name]).values())
    # A package gains each of its modules as an attribute once anybody imports that.
    held = [
        own
        for own in held
        if not (isinstance(own, ModuleType) and own.__name__.startswith(f"{name}."))
    ]
    return [module_name(own) for own in held if isinstance(own, ModuleType | type | FunctionType)]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
