"""Digests of classes and functions that were typed into a script or a notebook."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sefl_lightning.core.fingerprint import fingerprint

MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "clear", "pop"}


def module_name(thing: Any) -> str:
    if isinstance(thing, str):
        return thing
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")
    return name if isinstance(name, str) else ""


def read_live(thing: Any, digests: dict[str, str]) -> list[str]:
    """Adds a digest of its code and its constants. Returns the modules that it uses."""
    if module_name(thing) != "__main__" or not isinstance(thing, type | FunctionType):
        return [module_name(thing)] if isinstance(thing, type | FunctionType | ModuleType) else []
    if (key := f"__main__.{thing.__qualname__}") in digests:
        return []
    digests[key] = ""
    members = dict(vars(thing)) if isinstance(thing, type) else {"function": thing}
    functions = {name: own for name in members if (own := function_in(members[name]))}
    values = {name: members[name] for name in members.keys() - functions if name[:2] != "__"}
    parts: list[Any] = []
    modules, filled = [], set()
    for name, function in functions.items():
        parts.append([name, _literal([function.__defaults__, function.__kwdefaults__])])
        for code in code_objects(function.__code__):
            parts.append([code.co_code.hex(), code.co_names, _literal(code.co_consts)])
            steps = list(dis.get_instructions(code))
            read = (step.argval for step in steps if step.opname == "LOAD_GLOBAL")
            values |= {own: function.__globals__.get(own) for own in read}
            modules += [step.argval for step in steps if step.opname == "IMPORT_NAME"]
            filled |= _filled(steps)
    constants = {name: _literal(own) for name, own in values.items() if name not in filled}
    digests[key] = fingerprint(parts, constants)
    used = [*getattr(thing, "__bases__", ()), *values.values()]
    return modules + [module for own in used for module in read_live(own, digests)]


def function_in(member: Any) -> FunctionType | None:
    """Behind a method, a property or a decorator."""
    for holder in ("fget", "func", "__func__"):
        member = getattr(member, holder, member)
    return inspect.unwrap(member) if isinstance(member, FunctionType) else None


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """With those of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def _filled(steps: list[dis.Instruction]) -> set[str]:
    """The names that a function writes to. They hold a run's output, and not its settings."""
    names = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    for at, step in enumerate(steps[:-1]):
        if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
            calls = isinstance(called := steps[at + 1].argval, str) and called in MUTATORS
            if calls or any(own.opname == "STORE_SUBSCR" for own in steps[at + 1 : at + 4]):
                names.add(step.argval)
    return names


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple | list):
        return [_literal(own) for own in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, map(_literal, value)))
    return repr(value) if isinstance(value, int | float | str | bytes) else None
