"""A trace's times as seconds, whether they are numbers, clock times or dates."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.storage.tables import parse_number

NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
CLOCK = re.compile(r"\d+(:[\d.,]+){1,3}")
# SUMO's --human-readable-time writes [day:]hour:minute:second.
CLOCK_UNITS = (1, 60, 3600, 86400)
# Unix time from 1989 to 2100. In that span a number's size gives its unit.
EPOCH_SECONDS, EPOCH_UNITS = (6e8, 4.1e9), (1e3, 1e6, 1e9)
CURE = "Write seconds, Unix time, or dates like 2024-03-01 08:30:00."


class TimeReader:
    """Reads one file's times, which must all be of one kind."""

    def __init__(self, name: str, gps: bool, day_first: bool | None) -> None:
        self._name, self._gps, self._day_first = name, gps, day_first
        self._kinds: dict[str, Any] = {}
        self._format: str | None = None
        self._last_clock = 0.0

    def __call__(self, cell: Any) -> float:
        text = str(cell).strip()
        if NUMBER.fullmatch(text):
            kind, seconds = self._number(text)
        elif CLOCK.fullmatch(text):
            kind, seconds = "seconds", self._clock(text)
        else:
            kind, seconds = self._date(text)
        self._kinds.setdefault(kind, cell)
        if len(self._kinds) > 1:
            mixed = " and ".join(f"{kind} ({cell})" for kind, cell in self._kinds.items())
            raise InputError(f"{self._name} mixes {mixed}. Write all its times in one way.")
        return seconds

    def _number(self, text: str) -> tuple[str, float]:
        value, (earliest, latest) = parse_number(text, self._name), EPOCH_SECONDS
        if value <= latest:
            return "seconds" if value < earliest else "absolute times", value
        for unit in EPOCH_UNITS:
            if earliest <= value / unit <= latest:
                return "absolute times", value / unit
        return self._date(text)  # Such as 20240301083000.

    def _clock(self, text: str) -> float:
        parts = [parse_number(part.replace(",", "."), self._name) for part in text.split(":")]
        if self._gps and len(parts) == 2:
            raise InputError(f"In {self._name}, {text} may begin with hours or minutes. {CURE}")
        seconds = sum(part * unit for part, unit in zip(parts[::-1], CLOCK_UNITS, strict=False))
        if len(parts) == 3 and self._last_clock - seconds > 23 * 3600:
            raise InputError(f"{self._name} seems to pass midnight at {text}. Add the dates.")
        self._last_clock = seconds
        return seconds

    def _date(self, text: str) -> tuple[str, float]:
        try:
            moment = self._moment(text)
        except ValueError:
            raise InputError(f"{self._name} has {text!r} where a time belongs. {CURE}") from None
        if moment.tzinfo:
            return "absolute times", moment.timestamp()
        return "dates without a time zone", moment.replace(tzinfo=UTC).timestamp()

    def _moment(self, text: str) -> datetime:
        with suppress(ValueError):
            if self._format:
                return datetime.strptime(text, self._format)
            if not text.isdigit():
                return datetime.fromisoformat(text)
        # Rows may differ in form, as when whole seconds have no decimals.
        self._format = self._guess_format(text)
        return datetime.strptime(text, self._format)

    def _guess_format(self, text: str) -> str:
        from pandas.tseries.api import guess_datetime_format

        # The guess fails on 08:30 PM, but not on 08:30 AM.
        morning = re.sub(r"(?i)\d+(:.*?)[AP]M", r"11\1AM", text)
        with warnings.catch_warnings(action="ignore"):
            month_first, day_first = (guess_datetime_format(morning, day) for day in (False, True))
        if not (month_first and day_first):
            raise ValueError(text)
        if month_first.startswith("%Y") or "%m" not in month_first:
            return month_first
        if self._day_first is None:
            require(
                month_first == day_first or day_first.startswith("%d.%m."),
                f"In {self._name}, {text} may begin with the day or with the month. "
                "Set mobility.day_first=true or false.",
            )
            self._day_first = day_first.startswith("%d")
        chosen = day_first if self._day_first else month_first
        require(
            chosen.startswith("%d") == self._day_first,
            f"In {self._name}, {text} cannot begin with the {'day' if self._day_first else 'month'}"
            ". Correct that date, or mobility.day_first.",
        )
        return chosen
