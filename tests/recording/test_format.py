import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import flce
from flce.core.errors import InputError
from flce.recording import Recorder, open_recording
from flce.recording.arrays import flatten, layout_of, unflatten
from tests.recordings import DATA, TEST, initial, linear, play, write_recording

ROOT = Path(__file__).parents[2]
SHAPE = {"in_features": 1, "out_features": 1, "bias": False}


def edit_manifest(change):
    path = Path("run/recording.json")
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def test_version_1_stays_readable():
    """One round from weight 0, in which a (3 rows) moved it to 1 and b (1 row) to -1, then an empty one."""
    history = open_recording(
        ROOT / "tests/fixtures/recording-v1", model="torch.nn:Linear", model_options=SHAPE
    )
    first, second = history
    assert history.clients == ("a", "b")
    assert (first.updates.tolist(), first.weights.tolist(), first.end.tolist()) == (
        [[1], [-1]],
        [3, 1],
        [0.5],
    )
    assert not second.present.any()
    assert flce.estimate(history, method="multi-round").contributions == {"a": 0.75, "b": -0.25}


@given(st.lists(array_shapes(min_dims=0, max_side=3), min_size=1, max_size=4), st.booleans())
def test_arrays_survive_flattening_in_any_order(shapes, integer):
    rng = np.random.default_rng(0)
    arrays = {
        f"layer {i}": np.asarray(rng.normal(size=shape), np.float32).T for i, shape in enumerate(shapes)
    }
    arrays["count"] = np.array(7 if integer else 7.5)
    layout = layout_of(arrays)
    restored = unflatten(flatten(dict(reversed(arrays.items())), layout, "It"), layout)
    np.testing.assert_equal(restored, arrays)
    assert (restored["count"].dtype.kind == "i") == integer


def test_names_stay_text_and_never_become_paths():
    names = ["Hôpital St-Jean (Paris)", "=1+1", "<b>x</b>", "007", "NA", "../up"]
    Recorder("run", [np.zeros(2)]).add_round(
        {n: ([np.full(2, i)], 1) for i, n in enumerate(names)}, [np.ones(2)]
    )
    history = open_recording("run")
    assert dict(zip(history.clients, next(iter(history)).updates[:, 0].tolist(), strict=True)) == {
        name: i for i, name in enumerate(names)
    }
    assert {path.name for path in Path().iterdir()} == {"run"}


def test_recording_imports_no_torch():
    code = (
        "import sys, flce.flower, flce.recording.settings; assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


@pytest.mark.parametrize("failing_write", [1, 2])
def test_a_crash_loses_one_round_and_the_run_resumes(failing_write, monkeypatch):
    write_recording("whole")
    model = write_recording("run", [DATA] * 2)
    recorder, writes = Recorder("run", model, strategy="fedavg"), iter([1, 2])

    def crash(_):
        if next(writes) == failing_write:
            raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "fsync", crash)
        recorder.add_round(*play(model))
    assert len(list(open_recording("run"))) == 2
    write_recording("run", [DATA], model)
    assert (
        open_recording("run").digest
        == open_recording("whole").digest
        != open_recording("run", rounds=2).digest
    )


def test_another_run_cannot_overwrite_a_recording():
    model = write_recording("run")
    before = Path("run/recording.json").read_bytes()
    for start in (initial(), [np.zeros(9)]):
        with pytest.raises(InputError, match="after round 3: this run does not start from"):
            Recorder("run", start, strategy="fedavg")
    with pytest.raises(InputError, match="its strategy was fedavg"):
        Recorder("run", model, strategy="fedadam")
    assert Path("run/recording.json").read_bytes() == before
    first, second = (Recorder("run", model, strategy="fedavg") for _ in range(2))
    first.add_round(*play(model))
    with pytest.raises(InputError, match="another run"):
        second.add_round(*play(model, ["a"]))
    assert list(open_recording("run"))[-1].present.all()
    Path("run/recording.json").unlink()
    with pytest.raises(InputError, match="cannot read recording"):
        Recorder("run", initial())


@pytest.mark.parametrize(
    "reply",
    [
        ([np.ones(3)], 1),
        ([np.ones(2), np.ones(2)], 1),
        ({"other": np.ones(2)}, 1),
        ([np.array([np.nan, 1])], 1),
        ([np.array([1e300, 1])], 1),
        ([np.array(["a", "b"])], 1),
        ([np.ones(2)], 0),
        ([np.ones(2)], "many"),
        ([np.ones(2)], float("inf")),
    ],
)
def test_an_unusable_reply_counts_as_absent(reply, caplog):
    Recorder("run", [np.zeros(2)]).add_round(
        {"good": ([np.ones(2)], np.int64(5)), "bad": reply}, [np.ones(2)]
    )
    assert "'bad' counts as absent from round 1" in caplog.text
    assert open_recording("run").clients == ("good",)


def test_the_writer_refuses_what_it_cannot_store():
    with pytest.raises(InputError, match=r"result of round 1 has shape \(3,\)"):
        Recorder("run", [np.zeros(2)]).add_round({}, [np.zeros(3)])
    with pytest.raises(InputError, match="no parameters"):
        Recorder("run", [])
    with pytest.raises(InputError, match="one target per row"):
        Recorder("run", initial(), test=(TEST[0], TEST[1][:5]))
    with pytest.raises(InputError, match="Cannot record"):
        Recorder("run/recording.json/inside", initial())


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (Path.unlink, "missing"),
        (flip_a_byte, "checksum"),
        (lambda path: path.write_bytes(Path("run/round-000001.npy").read_bytes()), "another round"),
        (lambda _: edit_manifest(lambda m: m["rounds"][2]["weights"].pop("a")), r"float32 \(3, 4\) belongs"),
    ],
)
def test_a_damaged_round_is_named_and_the_earlier_ones_can_be_valued(damage, cause):
    write_recording("run")
    damage(Path("run/round-000003.npy"))
    with pytest.raises(InputError, match=f"Round 3 is damaged.*{cause}.*--rounds 2"):
        flce.estimate(open_recording("run", model=linear))
    # Seven coalitions in each of two rounds, and in the game of both rounds.
    assert flce.estimate(open_recording("run", model=linear, rounds=2)).evaluations == 21


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"\x93NUMPY"), Path.unlink, flip_a_byte])
@pytest.mark.parametrize(
    ("file", "part"),
    [
        *((f"round-00000{number}.npy", f"round {number}") for number in (1, 2, 3)),
        ("initial.npy", "before round 1"),
        ("test-targets.npy", "test set"),
    ],
)
def test_a_damaged_recording_is_not_continued(damage, file, part):
    model = write_recording("run")
    damage(Path("run", file))
    with pytest.raises(InputError, match=f"{part} is damaged"):
        Recorder("run", model, strategy="fedavg")


def test_the_digest_of_a_stored_recording_stays_the_same():
    assert open_recording(ROOT / "tests/fixtures/recording-v1").digest == (
        "b5667011a0da12181ad94830c1c64152832e351033ded820ce474f3ebca62ebb"
    )


class Planted:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_recording_is_never_unpickled():
    write_recording("run")
    path = Path("run/round-000001.npy")
    np.save(path, np.array([Planted()]), allow_pickle=True)
    stored = {"size": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    edit_manifest(lambda manifest: manifest["rounds"][0].update(file=stored))
    with pytest.raises(InputError, match=r"Round 1.*plain array"):
        list(open_recording("run"))
    np.savez("test.npz", features=np.array([Planted()]), targets=[1])
    with pytest.raises(InputError, match=r"Cannot read test\.npz"):
        open_recording("run", model=linear, test="test.npz")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=2), "format 2.*Upgrade flce"),
        (lambda m: m.update(format="other"), "invalid at format"),
        (lambda m: m.update(strategy="os:system"), "runs no code that a recording names"),
        (lambda m: m.update(rounds=[]), "holds no rounds"),
        (lambda m: m["rounds"][1]["weights"].update(a=-1), "invalid at round 2, weights, a"),
        (lambda m: m["layout"][0].update(shape=[10**6, 10**6]), "before round 1"),
    ],
)
def test_a_bad_manifest_is_refused(change, message):
    write_recording("run")
    edit_manifest(change)
    with pytest.raises(InputError, match=message):
        open_recording("run")


def test_what_is_not_a_recording_is_refused():
    with pytest.raises(InputError, match="is not a recording"):
        open_recording("nowhere")
    write_recording("run", [()])
    with pytest.raises(InputError, match="No client took part"):
        open_recording("run")
    with pytest.raises(InputError, match="ends after round 1"):
        open_recording("run", rounds=2)
    Path("run/recording.json").write_text('{"format": "flce-rec')
    with pytest.raises(InputError, match="cut short"):
        open_recording("run")
