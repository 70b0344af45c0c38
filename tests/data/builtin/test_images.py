import gzip
import io
import tarfile

import numpy as np
import pytest

from flce.core.errors import InputError
from flce.data.builtin.images import load_images, standardise

RNG = np.random.default_rng(0)
DIGITS = RNG.integers(256, size=(7, 28, 28), dtype=np.uint8)
PHOTOS = RNG.integers(256, size=(6, 3, 32, 32), dtype=np.uint8)


def idx(values):
    header = np.array([0x800 + values.ndim, *values.shape], dtype=">u4")
    return gzip.compress(header.tobytes() + values.astype(np.uint8).tobytes())


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"folder/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.setenv("FLCE_DATA_DIR", str(tmp_path))

    def write(name, files):
        (tmp_path / name).mkdir(exist_ok=True)
        for file, content in files.items():
            (tmp_path / name / file).write_bytes(content)

    return write


IDX_FILES = {
    "train-images-idx3-ubyte.gz": idx(DIGITS[:5]),
    "train-labels-idx1-ubyte.gz": idx(np.array([3, 1, 4, 1, 5])),
    "t10k-images-idx3-ubyte.gz": idx(DIGITS[5:]),
    "t10k-labels-idx1-ubyte.gz": idx(np.array([9, 2])),
}
CIFAR_10 = {
    **{f"data_batch_{i + 1}.bin": bytes([i % 2]) + PHOTOS[i].tobytes() for i in reversed(range(5))},
    "test_batch.bin": b"\x01" + PHOTOS[5].tobytes(),
    "batches.meta.txt": b"cat\ndog\n\n",
}


@pytest.mark.parametrize(("name", "last_class"), [("mnist", "9"), ("fashion-mnist", "Ankle boot")])
def test_idx_files_give_their_pixels_and_labels(place, name, last_class):
    place(name, IDX_FILES)
    train, test, classes = load_images(name)
    np.testing.assert_array_equal(train.features, DIGITS[:5, None], strict=True)
    np.testing.assert_array_equal(test.features, DIGITS[5:, None], strict=True)
    assert (train.targets.tolist(), test.targets.tolist(), classes[9]) == (
        [3, 1, 4, 1, 5],
        [9, 2],
        last_class,
    )


def test_a_replaced_file_is_read_again(place):
    place("mnist", IDX_FILES)
    load_images("mnist")
    place(
        "mnist", {"t10k-images-idx3-ubyte.gz": idx(DIGITS[:1]), "t10k-labels-idx1-ubyte.gz": idx(np.ones(1))}
    )
    assert load_images("mnist")[1].targets.tolist() == [1]


def test_cifar_10_batches_are_joined_by_number_not_by_place_in_the_archive(place):
    place("cifar10", {"cifar-10-binary.tar.gz": tar(CIFAR_10)})
    train, test, classes = load_images("cifar10")
    np.testing.assert_array_equal(train.features, PHOTOS[:5], strict=True)
    assert (train.targets.tolist(), test.targets.tolist(), classes) == ([0, 1, 0, 1, 0], [1], ("cat", "dog"))


def test_cifar_100_uses_the_fine_labels(place):
    record = b"\x00\x02" + PHOTOS[0].tobytes()
    files = {"train.bin": record, "test.bin": record, "fine_label_names.txt": b"a\nb\nc\n"}
    place("cifar100", {"cifar-100-binary.tar.gz": tar(files)})
    train, _, classes = load_images("cifar100")
    assert classes[train.targets[0]] == "c"
    np.testing.assert_array_equal(train.features, PHOTOS[:1])


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("train-images-idx3-ubyte.gz", b"<html>Not found</html>", "gzip"),
        ("train-images-idx3-ubyte.gz", idx(DIGITS[:5])[:-30], "ended"),
        ("train-images-idx3-ubyte.gz", idx(DIGITS[:5, :27]), "28 × 28"),
        ("train-labels-idx1-ubyte.gz", idx(DIGITS[:5]), "labels"),
        ("train-labels-idx1-ubyte.gz", b"", ""),
        ("train-labels-idx1-ubyte.gz", idx(np.arange(4)), "4 labels for 5 images"),
        ("train-labels-idx1-ubyte.gz", idx(np.arange(6, 11)), "label 10"),
        ("cifar-10-binary.tar.gz", b"<html>", ""),
        ("cifar-10-binary.tar.gz", tar(CIFAR_10)[:9000], ""),
        ("cifar-10-binary.tar.gz", tar({"data_batch_1": b"the Python version"}), "binary version"),
        ("cifar-10-binary.tar.gz", tar({**CIFAR_10, "test_batch.bin": b"short"}), ""),
    ],
    ids=range(11),
)
def test_a_damaged_file_is_named_with_the_remedy(place, file, content, reason):
    name = "cifar10" if file.startswith("cifar") else "mnist"
    place(name, {**IDX_FILES, file: content})
    with pytest.raises(InputError, match=f"{file}: .*{reason}.*Replace it"):
        load_images(name)


@pytest.mark.parametrize(
    ("name", "shape"), [("mnist", (1, 28, 28)), ("cifar10", (3, 32, 32)), ("cifar100", (3, 32, 32))]
)
def test_real_images_are_standardised(shared, name, shape):
    features = standardise(load_images(name)[0].take(np.arange(1000)), name).features
    assert (features.dtype, features.shape[1:]) == (np.float32, shape)
    np.testing.assert_allclose(features.mean(axis=(0, 2, 3)), 0, atol=0.06)
    np.testing.assert_allclose(features.std(axis=(0, 2, 3)), 1, atol=0.06)
