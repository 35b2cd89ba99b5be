import http.server
import io
import threading
import zipfile
from functools import partial

import numpy as np
import pytest
from PIL import Image

TRAIN = [(label, track, frame) for label in (0, 2, 10) for track in range(3) for frame in range(4)]
TEST_LABELS = [10, 0, 2, 2]


def picture(key, format):
    rng = np.random.default_rng(key)
    content = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(*rng.integers(9, 20, 2), 3), dtype=np.uint8)).save(
        content, format
    )
    return content.getvalue()


@pytest.fixture
def official():
    """A tiny GTSRB in the official layout, as {path: content}."""
    files = {
        f"GTSRB/Final_Training/Images/{c:05}/{t:05}_{f:05}.ppm": picture((c, t, f), "PPM")
        for c, t, f in TRAIN
    }
    files |= {f"GTSRB/Final_Test/Images/{n:05}.ppm": picture(99 + n, "PPM") for n in range(4)}
    files["GTSRB/Final_Test/Images/GT-final_test.test.csv"] = b"Filename;Width\r\n00000.ppm;9\r\n"
    rows = "".join(f"{n:05}.ppm;9;{label}\r\n" for n, label in enumerate(TEST_LABELS))
    return files | {"GT-final_test.csv": f"Filename;Width;ClassId\r\n{rows}".encode()}


@pytest.fixture
def kaggle():
    """The same images in Kaggle's layout."""
    files = {f"Train/{c}/{c:05}_{t:05}_{f:05}.png": picture((c, t, f), "PNG") for c, t, f in TRAIN}
    listed = "".join(f"{name.split('/')[1]},{name}\n" for name in files)
    files |= {f"Test/{n:05}.png": picture(99 + n, "PNG") for n in range(4)}
    rows = "".join(f"{label},/code/Test/{n:05}.png\n" for n, label in enumerate(TEST_LABELS))
    tables = {"Train.csv": f"ClassId,Path\n{listed}", "Test.csv": f"ClassId,Path\n{rows}"}
    return files | {name: text.encode() for name, text in tables.items()} | {"Meta/0.png": b""}


@pytest.fixture
def save(tmp_path):
    """Writes files to a folder, or to a zip if the name ends so."""

    def write(name, files):
        root = tmp_path / name
        root.parent.mkdir(exist_ok=True)
        if name.endswith(".zip"):
            with zipfile.ZipFile(root, "w") as archive:
                for path, content in files.items():
                    archive.writestr(path, content)
            return root
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
        return root

    return write


@pytest.fixture
def server(tmp_path):
    """Serves tmp_path/served on loopback."""
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{served.server_port}/"
        served.shutdown()
