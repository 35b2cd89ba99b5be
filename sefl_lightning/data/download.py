"""Checked downloads."""

import hashlib
import http.client
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.storage.atomic import atomic_write

CURE = "Try again, or fetch the files yourself and pass data.root=FOLDER."


def download_missing(url: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Fetch each named file that `folder` lacks. A file is kept only if its MD5 matches."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        for name, checksum in checksums.items():
            if not (folder / name).exists():
                _download(f"{url.rstrip('/')}/{name}", checksum, folder / name)


def _download(url: str, checksum: str, path: Path) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with urllib.request.urlopen(url, timeout=60) as response, atomic_write(path) as file:
            size = int(response.headers.get("Content-Length", 0)) or None
            with tqdm(desc=path.name, total=size, unit="B", unit_scale=True) as bar:
                while block := response.read(2**20):
                    file.write(block)
                    digest.update(block)
                    bar.update(len(block))
            require(digest.hexdigest() == checksum, f"{url} has the wrong checksum. {CURE}")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download {url} ({error}). {CURE}") from None
