"""MNIST, Fashion-MNIST, CIFAR-10 and CIFAR-100, from their official binary files: nothing is unpickled."""

import gzip
import math
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numpy as np

from flce.core.errors import InputError, choose
from flce.data.builtin.download import fetch
from flce.data.federation import Samples
from flce.data.intake import Scaling

Images = tuple[Samples, Samples, tuple[str, ...]]

_MOMENTS = {
    "mnist": ([0.1307], [0.3081]),
    "fashion-mnist": ([0.2860], [0.3530]),
    "cifar10": ([0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]),
    "cifar100": ([0.5071, 0.4865, 0.4409], [0.2673, 0.2564, 0.2762]),
}
"""Each channel's mean and deviation over the official training images, with pixels scaled to [0, 1]."""

_IDX_FILES = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
_IDX = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "0,1,2,3,4,5,6,7,8,9",
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
    "fashion-mnist": (
        "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion",
        "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
}
"""The address, the classes, and the checksums of the files' contents: mirrors compress them differently."""

_CIFAR = {
    "cifar10": (
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
    "cifar100": (
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
}


def load_images(name: str) -> Images:
    """Return the training images, the test images and the classes' names.

    Features are uint8 (rows, channels, height, width): take the rows you need, then `standardise` them.
    """
    choose("image data set", name, _MOMENTS)
    if name in _CIFAR:
        paths = [fetch(name, *_CIFAR[name])]
    else:
        address, _, *checksums = _IDX[name]
        paths = [
            fetch(name, f"{address}/{file}-ubyte.gz", checksum, content=_gunzip)
            for file, checksum in zip(_IDX_FILES, checksums, strict=True)
        ]
    return _read(name, tuple(paths), tuple((path.stat().st_mtime_ns, path.stat().st_size) for path in paths))


def pixel_moments(name: str) -> Scaling:
    """Return those of each channel, for pixels from 0 to 255."""
    means, scales = (tuple((255 * np.array(values, np.float32)).tolist()) for values in _MOMENTS[name])
    return Scaling(means=means, scales=scales)


def standardise(samples: Samples, name: str) -> Samples:
    """Scale pixels by fixed constants, so that one client's features never depend on another's images."""
    mean, deviation = (np.array(values, np.float32)[:, None, None] for _, values in pixel_moments(name))
    features = samples.features - mean
    features /= deviation
    return replace(samples, features=features)


@lru_cache(maxsize=1)
def _read(name: str, paths: tuple[Path, ...], versions: object) -> Images:
    """Parse the files once for all the seeds of a study; `versions` tells when they have been replaced."""
    if name in _CIFAR:
        return _read_cifar(name, paths[0])
    classes = tuple(_IDX[name][1].split(","))
    train, test = (
        _samples(_read_idx(images, (28, 28))[:, None], _read_idx(labels, ()), len(classes), labels)
        for images, labels in (paths[:2], paths[2:])
    )
    return train, test, classes


def _gunzip(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes())


def _read_idx(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Read unsigned bytes (rows, *shape), which follow a header of big-endian 32-bit numbers."""
    with _reading(path):
        content = _gunzip(path)
        magic, rows, *found = np.frombuffer(content, ">u4", count=2 + len(shape)).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 * (2 + len(shape)))
        if (magic, tuple(found), len(values)) != (0x801 + len(shape), shape, rows * math.prod(shape)):
            raise ValueError(f"it is not a whole IDX file of {'28 × 28 images' if shape else 'labels'}")
        return values.reshape(rows, *shape)


def _read_cifar(name: str, path: Path) -> Images:
    """A record is a label (CIFAR-100: a coarse one, then a fine one) and 3 × 32 × 32 pixels."""
    n_labels, names, *parts = {
        "cifar10": (1, "batches.meta.txt", [f"data_batch_{i}.bin" for i in range(1, 6)], ["test_batch.bin"]),
        "cifar100": (2, "fine_label_names.txt", ["train.bin"], ["test.bin"]),
    }[name]
    wanted = {names, *parts[0], *parts[1]}
    with _reading(path), tarfile.open(path) as archive:
        files = {
            PurePosixPath(member.name).name: file.read()
            for member in archive
            if PurePosixPath(member.name).name in wanted and (file := archive.extractfile(member))
        }
        if missing := sorted(wanted - files.keys()):
            raise ValueError(f"it has no {missing[0]}, as the binary version does")
        classes = tuple(files[names].decode().split())
        contents = (np.frombuffer(b"".join(files[file] for file in part), np.uint8) for part in parts)
        tables = [content.reshape(-1, n_labels + 3072) for content in contents]
    train, test = (
        _samples(table[:, n_labels:].reshape(-1, 3, 32, 32), table[:, n_labels - 1], len(classes), path)
        for table in tables
    )
    return train, test, classes


def _samples(images: np.ndarray, labels: np.ndarray, n_classes: int, path: Path) -> Samples:
    with _reading(path):
        if len(images) != len(labels) or not len(labels):
            raise ValueError(f"there are {len(labels):,} labels for {len(images):,} images")
        if labels.max() >= n_classes:
            raise ValueError(f"it holds the label {labels.max()}, but there are {n_classes} classes")
    samples = Samples(np.ascontiguousarray(images), labels.astype(np.int64))
    samples.features.flags.writeable = samples.targets.flags.writeable = False  # Later calls share them.
    return samples


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, zlib.error, tarfile.TarError) as error:
        reason = str(error).partition("\n")[0].rstrip(".:")
        raise InputError(
            f"Cannot read {path}: {reason}. Replace it with the official file, or delete it to download that."
        ) from None
