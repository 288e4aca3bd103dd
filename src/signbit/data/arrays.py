"""NumPy arrays: an .npz file, or .npy files side by side. Pickles are never loaded."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from signbit.data.dataset import SPLIT_NAMES, Labelled, Loaders, Wanted, listed
from signbit.data.labels import are_measurements, is_finite, labelled, target_names
from signbit.data.layout import channels_first, usual_layout
from signbit.data.storage import CHUNK_BYTES, check_inflation, chunks, visible
from signbit.errors import SignbitError, require
from signbit.files import reading, replacing

Load = Callable[[], np.ndarray]
Arrays = dict[str, Load]

_ROLES = {
    **dict.fromkeys(["x", "data", "images", "features", "inputs", "arr0"], "x"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets", "arr1"], "y"),
    **dict.fromkeys(["classes", "classnames", "labelnames", "targetnames"], "classes"),
}
# NumPy evaluates a header as Python, and so raises almost any type on a damaged one.
_DAMAGE = Exception


def find(path: Path, wanted: Wanted) -> Loaders:
    """The splits of an .npz file, of a folder of .npy files, or of one .npy file of samples."""
    if path.is_dir():
        arrays = _files(path)
        if not (samples := _by_split(arrays, "x")):
            return {}
    elif path.suffix.lower() == ".npz":
        arrays = _members(path)
        samples = {"all": next(iter(arrays))} if len(arrays) == 1 else _by_split(arrays, "x")
    elif path.suffix.lower() == ".npy":
        arrays = _files(path.parent) | {path.stem: partial(_mapped, path)}
        samples = {"all": path.stem}
    else:
        return {}
    advice = (
        f"{path} needs samples and labels named x and y, or x_train, y_train, x_test and y_test, "
        f"but the arrays are {listed(list(arrays))}. Rename them, or name the labels with --label."
    )
    classes = arrays.get(_by_split(arrays, "classes").get("all", ""))
    require(len(wanted.labels) < 2, f"{path} takes one --label: an array with a column a target.")
    label = wanted.labels[0] if wanted.labels else None
    loaders: Loaders = {}
    for split, name in samples.items():
        labels = _labels(arrays, name, label, len(samples) == 1)
        if labels or (wanted.task == "anomaly" and not label):
            loaders[split] = partial(_load, path, arrays[name], labels, classes, wanted)
        else:  # test samples without labels are for `predict`
            require(split == "test" and len(samples) > 1, advice)
    require(loaders, advice)
    return loaders


def read_samples(path: Path) -> np.ndarray:
    """The array to predict on: a file's only one, or else its test samples or its x."""
    is_archive = path.suffix.lower() == ".npz"
    arrays: Arrays = _members(path) if is_archive else {"x": partial(_mapped, path)}
    samples = _by_split(arrays, "x")
    name = next(iter(arrays)) if len(arrays) == 1 else samples.get("test") or samples.get("all")
    if name is None:
        raise SignbitError(f"{path} has no array x or x_test, only {listed(list(arrays))}.")
    x = arrays[name]()
    with reading(path):
        _check_samples(x)
    return x


def read_inputs(paths: Sequence[Path], names: Sequence[str]) -> list[np.ndarray]:
    """A batch for each of a model's inputs: a file each, or one archive that has their names."""
    is_one_archive = len(paths) == 1 and paths[0].suffix.lower() == ".npz"
    if len(names) == 1 or not is_one_archive:
        return list(map(read_samples, paths))
    arrays = _members(paths[0])
    for name in names:
        require(name in arrays, f"{paths[0]} has no array {name!r}, only {listed(list(arrays))}.")
    return [arrays[name]() for name in names]


def write_named(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an .npz file. `numpy.savez` could not take a name such as "file"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def _meaning(name: str) -> tuple[str, str]:
    """The role and the split that a name stands for: "X_train" and "train-images" are alike."""
    words = re.split(r"[-_. ]", name.lower())
    split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "all")
    rest = "".join(word for word in words if word not in SPLIT_NAMES)
    return _ROLES.get(rest, rest), split


def _by_split(arrays: Arrays, role: str) -> dict[str, str]:
    """The name of each split's array in a role."""
    names: dict[str, str] = {}
    for name in arrays:
        found, split = _meaning(name)
        if found == role and (first := names.setdefault(split, name)) != name:
            raise SignbitError(f"the arrays {first!r} and {name!r} mean the same thing. Keep one.")
    return names


def _labels(arrays: Arrays, samples: str, label: str | None, is_alone: bool) -> Load | None:
    """The labels that go with an array: those that the user names, or else y of the same split."""
    role, split = _meaning(samples)
    if not label:
        return arrays.get(_by_split(arrays, "y").get(split, "")) if role == "x" else None
    stem = label.removesuffix(".npy")
    if is_alone and stem in arrays:
        return arrays[stem]
    if is_alone and Path(label).is_file():
        return partial(_mapped, Path(label))
    return arrays.get(_by_split(arrays, _meaning(stem)[0]).get(split, ""))


def _files(folder: Path) -> Arrays:
    files = (file for file in visible(folder) if file.suffix.lower() == ".npy")
    return {file.stem: partial(_mapped, file) for file in files}


def _members(path: Path) -> Arrays:
    with reading(path, _DAMAGE), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): partial(_unpacked, path, name) for name in names}


def _mapped(path: Path) -> np.ndarray:
    with reading(path, _DAMAGE):
        return _map(path)


def _unpacked(path: Path, name: str) -> np.ndarray:
    """A member of an archive, mapped from a scratch file that goes when the array does."""
    with (
        reading(path, _DAMAGE),
        zipfile.ZipFile(path) as archive,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        size = archive.getinfo(name).file_size
        check_inflation(size, path)
        scratch = Path(folder, "array.npy")
        with archive.open(name) as member, scratch.open("wb") as file:
            shutil.copyfileobj(member, file)
        # Windows cannot remove a file that is mapped, so map only what is worth it.
        return _map(scratch) if size > CHUNK_BYTES else np.array(_map(scratch))


def _map(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        require(
            "Python objects" not in str(error),
            "it holds Python objects, and loading those can run code. "
            "Save numbers or text: array.astype('float32') or array.astype(str)",
        )
        raise
    if array.dtype.kind == "U":  # NumPy takes any number for a character, and Python then fails
        array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    return array


def _load(
    path: Path, samples: Load, labels: Load | None, classes: Load | None, wanted: Wanted
) -> Labelled:
    x, y, names = samples(), labels() if labels else None, classes() if classes else None
    with reading(path, UnicodeError):
        _check_samples(x)
        if y is not None and y.shape[:1] != x.shape[:1]:
            raise SignbitError(
                f"it has samples of shape {x.shape}, but labels of shape {y.shape}. "
                "The first axis of both counts the samples"
            )
        x = x if x.ndim > 1 else x[:, None]
        layout = wanted.options.layout or (None if wanted.shape else usual_layout(x, wanted.kind))
        x = channels_first(x, layout) if layout else x
        if y is None:
            return Labelled.normal(x)
        if _are_measurements(x, y, names is not None, wanted):
            return _measured(x, y.reshape(len(y), -1), names)
        y = _flat_labels(y)
        if y.dtype.kind == "U":
            return labelled(x, y.tolist(), wanted, lambda index: f"y[{index}]")
        if names is None:
            return Labelled.of(x, y)
        require(
            names.ndim == 1 and 0 <= y.min() <= y.max() < len(names) == len(set(names.tolist())),
            f"its labels, {y.min()} to {y.max()}, must index a list of distinct class names, "
            f"but it has {names.size}",
        )
        return Labelled(x, y, tuple(names.astype(str).tolist()))


def _are_measurements(x: np.ndarray, y: np.ndarray, has_names: bool, wanted: Wanted) -> bool:
    if y.dtype.kind not in "buif" or not y.size:
        return False
    _check_finite(y, "y")
    if has_names or y.size != len(y):  # whole numbers are then indices or one-hot rows
        return wanted.task == "regression" or (not wanted.task and bool((y % 1).any()))
    return are_measurements(y.ravel().astype(np.float64), wanted, x.ndim == 2)


def _measured(x: np.ndarray, y: np.ndarray, names: np.ndarray | None) -> Labelled:
    count = y.shape[1]
    targets = target_names(count) if names is None else tuple(names.astype(str).ravel().tolist())
    require(
        len(targets) == len(set(targets)) == count,
        f"it has {count} targets, which need as many distinct names, not {listed(targets)}",
    )
    return Labelled(x, y.astype(np.float32), targets)


def _check_samples(x: np.ndarray) -> None:
    require(x.dtype.kind in "buif", f"its samples must be real numbers, not {x.dtype}")
    require(x.ndim and x.size, f"it holds no samples: their shape is {x.shape}")
    _check_finite(x, "x")


def _check_finite(array: np.ndarray, name: str) -> None:
    if array.dtype.kind != "f":
        return
    start = 0
    for chunk in chunks(array):
        if len(bad := np.argwhere(~is_finite(chunk))):
            where = [start + int(bad[0, 0]), *bad[0, 1:].tolist()]
            raise SignbitError(f"{name}{where} is {chunk[tuple(bad[0])]}. Replace or drop it")
        start += len(chunk)


def _flat_labels(y: np.ndarray) -> np.ndarray:
    """One whole number or name a sample, from a vector, a column or one-hot rows."""
    require(y.dtype.kind in "buifSU", f"its labels must be numbers or text, not {y.dtype}")
    if y.size != len(y):
        require(
            y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all(),
            f"its labels have shape {y.shape} and are not one-hot. Give one class a sample, "
            "or for several measurements, pass --set task=regression",
        )
        return y.argmax(1)
    y = y.ravel()
    if y.dtype.kind in "SU":
        return np.strings.decode(y) if y.dtype.kind == "S" else y
    with np.errstate(invalid="ignore"):
        whole = y.astype(np.int64)
    if (changed := whole != y).any():
        raise SignbitError(
            f"y[{changed.argmax()}] is {y[changed][0]}, not a whole number or a name"
        )
    return whole
