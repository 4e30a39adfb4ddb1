"""A temporary folder on the checkout's disk, since /tmp is often memory, where a sync costs nothing."""

import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(dir=Path(__file__).resolve().parents[1] / "target") as folder:
        yield Path(folder)
