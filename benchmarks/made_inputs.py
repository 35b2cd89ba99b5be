"""Inputs of any size for the benchmarks. Each is made once, and kept in the work folder."""

import csv
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from sefl_lightning.data.drawn import SIDE, DrawnSigns

TRACE_SECONDS = 2000


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """So that an interrupted benchmark leaves no half input under the real name."""
    part = path.with_name(f"part-{path.name}")
    yield part
    part.rename(path)


def image_folder(work: Path, count: int) -> Path:
    """The drawn signs over and over, each time with new noise."""
    if not (root := work / f"images-{count}").exists():
        corpus, rng = DrawnSigns(str(work)).corpus, np.random.default_rng(0)
        signs = corpus.images.batch(np.arange(len(corpus.labels)), SIDE)
        with _whole(root) as part:
            for name in corpus.classes:
                (part / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                row = number % len(signs)
                pixels = signs[row] ^ rng.integers(16, size=signs[row].shape, dtype=np.uint8)
                name = corpus.classes[corpus.labels[row]]
                Image.fromarray(pixels).save(part / name / f"{number}.jpg")
    return root


def image_zip(work: Path, count: int) -> Path:
    root = image_folder(work, count)
    if not (path := root.with_suffix(".zip")).exists():
        with _whole(path) as part, zipfile.ZipFile(part, "w") as archive:
            for file in root.glob("*/*"):
                archive.write(file, file.relative_to(root))
    return path


def image_table(work: Path, count: int) -> Path:
    """In a folder of its own, with the same images unpacked beside it."""
    if not (root := work / f"table-{count}").exists():
        with _whole(root) as part, zipfile.ZipFile(image_zip(work, count)) as archive:
            archive.extractall(part)
            rows = [(name, name.partition("/")[0]) for name in archive.namelist()]
            with (part / "labels.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("path", "label"), *rows])
    return root / "labels.csv"


def trace(work: Path, vehicles: int, suffix: str) -> Path:
    """Vehicles that drive in circles, with a record each second."""
    if (path := work / f"trace-{vehicles}.{suffix}").exists():
        return path
    time, number = np.divmod(np.arange(TRACE_SECONDS * vehicles), vehicles)
    radius = np.random.default_rng(0).uniform(200, 2200, vehicles)[number]
    angle = number + 12 * time / radius
    x, y = (np.round(2250 + radius * wave(angle), 2) for wave in (np.cos, np.sin))
    table = pd.DataFrame({"time": time, "id": number.astype(str), "x": x, "y": y, "speed": 12.0})
    with _whole(path) as part:
        if suffix == "xml":
            _write_xml(table, part)
        elif suffix == "csv":
            table.to_csv(part, index=False)
        else:
            table.to_parquet(part, index=False)
    return path


def _write_xml(table: pd.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        file.write("<fcd-export>\n")
        for time, step in table.groupby("time"):
            file.write(f'<timestep time="{time}">\n')
            file.writelines(
                f'<vehicle id="{name}" x="{x}" y="{y}" speed="{speed}"/>\n'
                for _, name, x, y, speed in step.itertuples(index=False)
            )
            file.write("</timestep>\n")
        file.write("</fcd-export>\n")
