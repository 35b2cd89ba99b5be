"""Images with the same pixels, which must not be both trained on and scored."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sefl_lightning.data.files import some_names
from sefl_lightning.data.listing import Sample

log = logging.getLogger(__name__)


def rows_without_copies(
    samples: Sequence[Sample], digests: Sequence[str], in_test: np.ndarray
) -> np.ndarray:
    """The test set stays whole. Of other copies one stays, as any may be drawn for scoring."""
    groups = defaultdict(list)
    for row, digest in enumerate(digests):
        groups[digest].append(row)
    leaked, disputed, repeated = [], [], []
    for rows in (rows for rows in groups.values() if len(rows) > 1):
        trained = [row for row in rows if not in_test[row]]
        if len(trained) < len(rows):
            leaked += trained
        elif len({samples[row].label for row in rows}) > 1:
            disputed += rows
        else:
            repeated += rows[1:]
    for rows, cause in (
        (leaked, "copies of test images"),
        (disputed, "copies of each other with different labels"),
        (repeated, "copies of other training images"),
    ):
        if rows:
            names = some_names([samples[row].file for row in rows])
            log.warning(f"Left out {len(rows):,} training images that are {cause}: {names}")
    return np.setdiff1d(np.arange(len(samples)), leaked + disputed + repeated)
