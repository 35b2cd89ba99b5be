"""The secret behind privacy noise. Whoever can draw the noise again can take it off."""

import hmac
import os
import secrets
from functools import cached_property
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng

VARIABLE = "SEFL_SECRET"


def secret_path() -> Path:
    return platformdirs.user_config_path("sefl-lightning") / "secret"


class SecretNoise:
    """Noise that only the holder of the secret can repeat. No two runs share any."""

    def __init__(self, run: str) -> None:
        self._run = run
        self.in_use = False

    def claim(self) -> "SecretNoise":
        """Call it in a constructor. The run then resumes only under the same secret."""
        self.in_use = True
        return self

    def rng(self, purpose: str, *keys: int) -> np.random.Generator:
        assert self.in_use, "claim() it first"
        return keyed_rng(self._key, purpose, *keys)

    @property
    def check(self) -> str | None:
        """Tells one secret from another, and gives nothing of the noise away."""
        return self._signed("check").hex()[:16] if self.in_use else None

    @cached_property
    def _key(self) -> int:
        return int.from_bytes(self._signed("noise"))

    def _signed(self, purpose: str) -> bytes:
        return hmac.digest(_secret(), f"{purpose} {self._run}".encode(), "sha256")


def _secret() -> bytes:
    if given := os.environ.get(VARIABLE):
        return os.fsencode(given)
    path = secret_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            path.touch(0o600)
            path.write_text(secrets.token_hex(32))
        secret = path.read_bytes().strip()
    require(secret, f"{path} is empty. Delete it, and a new secret is made.")
    return secret
