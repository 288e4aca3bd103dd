import gzip
from pathlib import Path

import numpy as np

from signbit.data.dataset import Dataset, Split


def read(folder: Path) -> Dataset:
    def array(name: str, offset: int) -> np.ndarray:
        path = folder / name
        raw = (
            path.read_bytes()
            if path.exists()
            else gzip.decompress((folder / f"{name}.gz").read_bytes())
        )
        return np.frombuffer(bytearray(raw), np.uint8, offset=offset)

    def split(prefix: str) -> Split:
        x = array(f"{prefix}-images-idx3-ubyte", 16).reshape(-1, 1, 28, 28)
        return Split(x, array(f"{prefix}-labels-idx1-ubyte", 8).astype(np.int64))

    return Dataset(split("train"), None, split("t10k"), tuple("0123456789"))
