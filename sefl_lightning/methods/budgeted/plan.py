"""How one byte budget is divided between uploads and heads, and over the rounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.federation.messages import Visit
from sefl_lightning.federation.method import Task
from sefl_lightning.models.weights import weights_of

HEAD_SHARE, SCOUT_SHARE = 0.2, 0.1
LEAST_BITS, MOST_BITS = 3, 5
WIDTH_STEP = 8
FRAMING_BYTES = 128
# The rounds after this share are for catching up, and for late uploads to arrive.
SENDING_SHARE = 0.8


@dataclass(frozen=True)
class Plan:
    width: int
    head_bytes: int
    scout_bytes: int
    scout_rounds: list[int]
    sending_rounds: int
    uplink_bytes: float

    @property
    def downlink_bytes(self) -> int:
        """For each vehicle."""
        return self.head_bytes + len(self.scout_rounds) * self.scout_bytes

    def allowances(self, visits: list[Visit], samples: int) -> list[float]:
        """What each vehicle may send now. Each is due a share by its part of all `samples`."""
        pool = sum(visit.link.bytes_left for visit in visits)
        present = sum(len(visit.rows) for visit in visits)
        allowances = []
        for visit in visits:
            # So little that the budget holds even if every attempt but the last fails.
            safe = pool * len(visit.rows) / present / visit.link.attempts
            due = self.uplink_bytes * len(visit.rows) / samples * visit.round / self.sending_rounds
            behind = due - int(visit.memory.get("bytes_sent", 0))
            paced = behind if visit.round <= self.sending_rounds else math.inf
            allowances.append(min(safe, paced, visit.link.capacity))
        return allowances


def make_plan(
    task: Task, head: Callable[[int], nn.Module], width: int, scouts: int, scout_width: int
) -> Plan:
    """A small budget, or a large fleet, gets a narrower head and fewer scouts."""
    require(math.isfinite(task.budget), "This method spends a byte budget. Set budget_mib.")

    def size(width: int, bits: int) -> int:
        with torch.device("meta"):
            tensors = weights_of(head(width)).values()
        total = sum(tensor.numel() * (bits if tensor.dim() > 1 else 16) for tensor in tensors)
        return total // 8 + FRAMING_BYTES

    each = task.budget / task.holders
    widths = [width, *reversed(range(WIDTH_STEP, width, WIDTH_STEP))]
    fitting = next((own for own in widths if size(own, LEAST_BITS) <= HEAD_SHARE * each), None)
    if fitting is None:
        needed = size(widths[-1], LEAST_BITS) / HEAD_SHARE * task.holders / 2**20
        raise InputError(
            f"The budget cannot bring a head to each of {task.holders:,} vehicles. "
            f"Set budget_mib to {math.ceil(needed * 100) / 100:g} or more."
        )
    head_bytes = min(size(fitting, MOST_BITS), int(HEAD_SHARE * each))
    scout_bytes = size(scout_width, LEAST_BITS)
    scouts = min(scouts, int(SCOUT_SHARE * each / scout_bytes))
    sending = math.ceil(SENDING_SHARE * task.rounds)
    rounds = sorted({sending * number // (scouts + 1) for number in range(scouts + 1)} - {0})
    uplink = task.budget - task.holders * (head_bytes + len(rounds) * scout_bytes)
    return Plan(fitting, head_bytes, scout_bytes, rounds, sending, uplink)
