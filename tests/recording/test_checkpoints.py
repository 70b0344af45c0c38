"""`flce record`, against the recording that a `Recorder` makes of the same run as it happens."""

import json
import re
import runpy
import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from flce.extensions.checkpoints.names import find_checkpoints
from flce.extensions.checkpoints.settings import CheckpointSettings
from flce.pipelines.cli import run
from flce.recording import open_recording
from flce.recording.manifest import read_manifest
from tests.recordings import DATA, initial, play, write_recording

EVERYONE = tuple(DATA)
SCHEDULE = [EVERYONE, ("a", "liar"), EVERYONE]
ROWS = "client,rows\na,60\nb,40\nliar,20\n"


def save(path, arrays, wrap=lambda state: state):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        return np.savez(path, **arrays)
    state = {name: torch.as_tensor(array) for name, array in arrays.items()}
    return save_file(state, path) if path.suffix == ".safetensors" else torch.save(wrap(state), path)


def save_run(clients="run/round_{r}/{c}.pt", server=None, start="run/initial.pt", schedule=SCHEDULE, first=1):
    """Save a FedAvg run. In `server`, {r} is the round before a model, and {next} the one after."""
    Path("rows.csv").write_text(ROWS)
    model = initial()
    if start:
        save(start.format(r=first - 1, next=first), model)
    for number, names in enumerate(schedule, first):
        replies, model = play(model, names)
        for name, (local, _) in replies.items():
            save(clients.format(r=number, c=name), local)
        if server:
            save(server.format(r=number, next=number + 1), model)


def rounds_of(folder):
    """Return a recording's weights, and each of its files by array name, since files order them freely."""
    manifest = read_manifest(Path(folder))
    names = np.repeat([slot.name for slot in manifest.layout], [slot.size for slot in manifest.layout])
    tables = [np.load(path) for path in sorted(Path(folder).glob("[ir]*.npy"))]
    values = np.vstack(tables)[:, np.argsort(names, kind="stable")]
    return [entry.weights for entry in manifest.rounds], values


def assert_recorded(schedule=SCHEDULE, model=None, atol=1e-6):
    write_recording("by-hand", schedule, model)
    (weights, values), expected = rounds_of("out"), rounds_of("by-hand")
    assert weights == expected[0]
    np.testing.assert_allclose(values, expected[1], atol=atol)


@pytest.fixture
def record(capsys):
    def recorded(flags="--rows rows.csv"):
        assert run(["record", "run", "--output", "out", "--json", *shlex.split(flags)]) == 0
        printed = capsys.readouterr()
        return json.loads(printed.out) | {"notes": printed.err}

    return recorded


@pytest.fixture
def refusal(flce_error):
    def refused(flags=""):
        before = set(Path().iterdir())
        message = flce_error(f"record run --output out {flags}")
        assert set(Path().iterdir()) == before
        return message

    return refused


@pytest.mark.parametrize(
    ("clients", "server", "start"),
    [
        ("run/round_{r}/{c}.pt", None, "run/init_model.pth"),
        ("run/round_{r}/{c}.safetensors", "run/round_{r}/global.npz", "run/round_{r}/global.pt"),
        ("run/{c}/{r}.npz", "run/server/{next}.npz", "run/server/{next}.npz"),
        ("run/r{r:03}_{c}.pth.tar", "run/r{r:03}_aggregated.pth.tar", "run/initial.pt"),
    ],
)
def test_a_saved_run_gives_the_recording_that_a_recorder_would_have(record, clients, server, start):
    save_run(clients, server, start, first=9)
    summary = record()
    assert_recorded()
    assert (summary["rounds"], summary["rebuilt_rounds"]) == ([9, 10, 11], [] if server else [9, 10, 11])
    assert summary["rounds_by_client"] == {"a": 3, "b": 2, "liar": 3}
    assert summary["notes"] == ""


@pytest.mark.parametrize("name", ["fedavg", "consensus"])
@pytest.mark.parametrize("flags", ["--rows rows.csv", ""])
def test_the_mean_among_the_clients_files_is_the_server_and_shows_their_weights(record, name, flags):
    save_run(server=f"run/round_{{r}}/{name}.pt")
    summary = record(flags)
    assert (summary["rounds_by_client"], summary["rebuilt_rounds"]) == ({"a": 3, "b": 2, "liar": 3}, [])
    assert "weigh the same" not in summary["notes"]
    weights = np.array(list(summary["rows"].values()))
    np.testing.assert_allclose(weights / weights.sum(), [3 / 6, 2 / 6, 1 / 6], rtol=1e-3)


def test_a_second_copy_of_the_global_model_is_no_client(record):
    save_run(server="run/round_{r}/global.pt")
    save("run/round_3/best.pt", torch.load("run/round_3/global.pt"))
    record()
    assert_recorded()


@pytest.mark.parametrize(
    ("noise", "precision", "clients"), [(0, torch.float16, 2), (0.002, torch.float32, 3)]
)
def test_a_mean_may_be_off_by_rounding_and_by_no_more(record, noise, precision, clients):
    start, a, b, own = torch.tensor(np.random.default_rng(0).normal(size=(4, 50)))
    save("run/initial.pt", {"w": start})
    for name, update in {"a": a, "b": b, "between": 0.7 * a + 0.3 * b + noise * own}.items():
        save(f"run/round_1/{name}.pt", {"w": (start + 0.1 * update).to(precision)})
    assert len(record("")["rounds_by_client"]) == clients


def test_twins_and_clients_amid_many_others_stay_clients(record):
    save("run/initial.npz", {"w": np.zeros(2)})
    for number, models in enumerate(np.random.default_rng(0).normal(size=(9, 12, 2)), 1):
        for client, model in enumerate([models[0], *models]):
            save(f"run/round_{number}/site{client}.npz", {"w": model})
    assert len(record("")["rounds_by_client"]) == 13


def found(paths, folder="names", **settings):
    for path in paths:
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).touch()
    saved = find_checkpoints(CheckpointSettings(folder=folder, output="out", **settings))
    return {number: sorted(clients) for number, clients in saved.clients.items()}, sorted(saved.global_models)


@pytest.mark.parametrize(
    ("clients", "server", "names"),
    [
        ("Round {r}/{c}.pt", "Round {r}/Global Model.pt", ["Bank 1", "São Paulo"]),
        ("round-{r}/{c}/model.safetensors", "round-{r}/model.safetensors", ["site-1", "site-10"]),
        ("{c}_round{r}.pth", "global_round{r}.pth", ["client1", "client2"]),
        ("{c}_{r}.pt", "server_{r}.pt", ["client_1", "client_2"]),
        ("fedavg/clients/{c}/local_model_epoch_{r}.pt", "fedavg/global/epoch_{r}.pt", ["7", "8"]),
        (
            "{c}/checkpoint-{r}/adapter_model.bin",
            "server/checkpoint-{r}/adapter_model.bin",
            ["north", "south"],
        ),
        (
            "round={r}/{c}/lightning_logs/version_{r}/checkpoints/epoch=4-step=2{r}.ckpt",
            "round={r}/global.ckpt",
            ["north", "south"],
        ),
        ("round_{r}/{c}/resnet18.pt", "round_{r}/global/resnet18.pt", ["lastra", "modelling"]),
        ("{r}/{c}.npz", "round-{r}-weights.npz", ["hospital_1", "hospital_2"]),
    ],
)
def test_paths_as_people_write_them_are_understood(clients, server, names):
    paths = [layout.format(r=r, c=c) for layout in (clients, server) for r in (10, 2, 1) for c in names]
    clutter = ["._round_1.pt", ".ipynb_checkpoints/round_1/x.pt", "round_1/optimizer.pt", "round_1/log.txt"]
    by_round, global_models = found(paths + clutter)
    assert list(by_round.items()) == [(1, names), (2, names), (10, names)]
    assert global_models == [1, 2, 10]


@given(
    st.dictionaries(st.integers(0, 120), st.sets(st.text("ab1_ .(+", min_size=1, max_size=4)), max_size=3),
    st.sampled_from(["x{client}_{round}.pt", "{round}/x{client}+{round}.npz", "x{client}/v2 [{round}].pt"]),
)
def test_a_pattern_finds_whatever_was_named_by_it(tmp_path_factory, schedule, pattern):
    schedule = {number: sorted(names) for number, names in (schedule | {5: {"a", "b"}}).items() if names}
    paths = [pattern.format(round=r, client=c) for r in schedule for c in schedule[r]]
    assert found(paths, tmp_path_factory.mktemp("names"), pattern=pattern) == (schedule, [])


def test_a_name_that_may_be_the_servers_needs_a_pattern(refusal):
    paths = ["round_1/global_bank.pt", "round_1/north.pt", "mean_1.pt"]
    patterns = {"pattern": "round_{round}/{client}", "global_pattern": "mean_{round}.*"}
    assert found(paths, "run", **patterns) == ({1: ["global_bank", "north"]}, [1])
    assert "Cannot tell whether round_1/global_bank.pt" in refusal()


def test_a_score_in_the_names_needs_a_pattern(refusal):
    paths = [f"round_{number}/{name}_acc{number}0.pt" for number in (1, 2, 3) for name in "ab"]
    assert found(paths, "run", pattern="round_{round}/{client}_acc*")[0][3] == ["a", "b"]
    assert "No client's name comes up in two rounds" in refusal()


@pytest.mark.parametrize("server", ["run/global_{r}.pt", "run/global_{next}.pt"])
def test_the_files_show_whether_a_global_model_precedes_its_round(record, server):
    save_run(server=server, start=server if "next" in server else None)
    Path("run/global_4.pt").unlink(missing_ok=True)  # Either way there are now models 1, 2 and 3.
    summary = record()
    if "next" in server:
        assert_recorded()
    else:
        assert_recorded(SCHEDULE[1:], play(initial())[1])
        assert "nobody is credited with that round" in summary["notes"]


def test_global_models_that_are_no_means_need_the_users_word(record, refusal):
    save_run(start=None)
    for number in (1, 2, 3):
        save(f"run/global_{number}.pt", {key: array * 9 + number for key, array in initial().items()})
    assert "--globals-saved before or" in refusal()
    assert record("--globals-saved before")["rounds"] == [1, 2, 3]


def test_with_only_clients_files_the_first_round_becomes_the_start(record):
    save_run(start=None)
    assert record()["rounds"] == [2, 3]
    assert_recorded(SCHEDULE[1:], play(initial())[1])


def test_a_strategys_state_follows_saved_and_missing_global_models_alike(record):
    model, velocity = np.zeros(2), 0
    save("run/global_0.npz", {"w": model})
    for number, steps in enumerate(np.random.default_rng(0).normal(size=(3, 2, 2)), 1):
        for name, step in zip("ab", steps, strict=True):
            save(f"run/{name}_{number}.npz", {"w": model + step})
        velocity = 0.5 * velocity + steps.mean(axis=0)
        model = model + velocity
        if number == 2:
            save("run/global_2.npz", {"w": model})
    summary = record("--strategy fedavgm --strategy-option momentum=0.5 --strategy-option server_lr=1")
    np.testing.assert_allclose(np.load("out/round-000003.npy")[0], model, atol=1e-6)
    assert summary["rebuilt_rounds"] == [1, 3]
    assert "clients weigh the same" in summary["notes"]


def test_a_missing_round_needs_the_global_model_after_it(record, refusal):
    save_run(server="run/global_{r}.pt", schedule=[EVERYONE, (), EVERYONE])
    Path("run/global_2.pt").rename("kept.pt")
    assert "between rounds 1 and 3" in refusal()
    Path("kept.pt").rename("run/global_2.pt")
    record()
    assert_recorded([EVERYONE, (), EVERYONE])


WRAPPERS = {
    "lightning": lambda state, rows: {
        "epoch": 1,
        "state_dict": {f"model.{name}": array for name, array in state.items()},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3)}}}],
        "num_examples": rows,
    },
    "tutorial": lambda state, rows: {"model_state_dict": state, "rng": torch.ones(5), "num_samples": rows},
    "own entry": lambda state, rows: {"mine": state, "loss": torch.tensor(0.5), "n_samples": rows},
    "flat": lambda state, rows: {**state, "num_examples": torch.tensor(rows), "round": torch.tensor(1)},
    "bfloat16": lambda state, rows: {"model": {k: v.bfloat16() for k, v in state.items()}, "rows": rows},
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_model_and_the_row_count_are_found_inside_a_checkpoint(record, kind):
    save_run()
    for path in Path("run").glob("round*/*.pt"):
        torch.save(WRAPPERS[kind](torch.load(path), len(DATA[path.stem][1])), path)
    record("")
    assert_recorded(atol=0.01 if kind == "bfloat16" else 1e-6)


def test_lists_shards_masks_and_numpys_bfloat16_are_read(record):
    arrays = [np.full(2, i, np.float32) for i in range(11)] + [np.array([0, -np.inf], np.float32)]
    Path("run").mkdir()
    np.savez("run/initial.npz", *arrays)
    np.savez(
        "run/a_1.npz", *[torch.tensor(a + 1).bfloat16().view(torch.int16).numpy().view("V2") for a in arrays]
    )
    torch.save([torch.tensor(array + 2) for array in arrays], "run/b_1.pt")
    for part in (1, 2):
        state = {str(i): torch.tensor(array + 6) for i, array in enumerate(arrays) if i % 2 + 1 == part}
        save_file(state, f"run/c_1-0000{part}-of-00002.safetensors")
    record("")
    np.testing.assert_allclose(np.load("out/round-000001.npy")[0], np.concatenate(arrays) + 3, rtol=1e-6)


def test_differences_are_noticed_and_added_to_the_global_model(record, refusal):
    save("run/initial.pt", {"w": np.ones(20)})
    for number in (1, 2):
        save(f"run/a_{number}.pt", {"w": np.full(20, 0.125)})
        save(f"run/b_{number}.pt", {"w": np.full(20, 0.375)})
    assert "--clients-saved differences" in refusal()
    record("--clients-saved differences")
    assert np.load("out/round-000002.npy")[:, 0].tolist() == [1.5, 0.125, 0.375]


def test_a_client_that_diverged_is_absent(record):
    save_run()
    save("run/round_2/b.pt", {key: array * np.nan for key, array in initial().items()})
    assert "'b' counts as absent from round 2" in record()["notes"]
    assert_recorded()


def test_row_counts_may_change_by_round_and_come_from_a_spreadsheet(record):
    save_run()
    Path("rows.csv").write_text("Client;Round;Rows\r\nA;1;5\r\nA;2;6\r\nA;3;7\r\n", "utf-8-sig")
    with Path("rows.csv").open("a") as table:
        table.writelines(f"{name};{number};1\r\n" for name in ("b", "liar") for number in (1, 2, 3))
    record()
    assert [weights["a"] for weights in rounds_of("out")[0]] == [5, 6, 7]


class Marker:
    """Leaves a file behind if it is ever unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


LAST = Path("run/round_3/liar.pt")


def replace_last(suffix, write):
    LAST.unlink()
    write(LAST.with_suffix(suffix))


@pytest.mark.parametrize(
    ("spoil", "flags", "message"),
    [
        (lambda: torch.save({"state_dict": Marker()}, LAST), "", "liar.pt holds a Python object"),
        (lambda: replace_last(".npz", lambda p: np.savez(p, w=np.array([Marker()]))), "", "Cannot read"),
        (lambda: LAST.write_bytes(LAST.read_bytes()[:300]), "", "Cannot read run/round_3/liar.pt"),
        (lambda: LAST.write_bytes(b""), "", "Cannot read run/round_3/liar.pt"),
        (lambda: replace_last(".safetensors", lambda p: p.write_text("version 1")), "", "Cannot read"),
        (lambda: replace_last(".pt", lambda p: p.with_stem("liar-1-of-2").touch()), "", "one of 2 parts"),
        (lambda: save(LAST, {"weight": np.ones((2, 3))}), "", "liar.pt has shape (2, 3)"),
        (lambda: torch.save({"loss": 0.5}, LAST), "", "liar.pt holds no model"),
        (lambda: save(LAST, initial(), lambda state: {"a": state, "b": state}), "", "with --entry"),
        (lambda: save(LAST, initial(), lambda state: {"ema": state}), "--entry emma", "Did you mean 'ema'"),
        (lambda: save(LAST, initial() | {"num_examples": 20}), "", "'a' in round 3 holds no positive row"),
        (lambda: save(LAST.with_suffix(".npz"), initial()), "", "both seem to be the model of 'liar'"),
        (lambda: Path("rows.csv").write_text(ROWS.replace("liar", "lair")), "--rows rows.csv", "for 'liar'"),
        (lambda: Path("rows.csv").write_text(ROWS.replace("20", "0")), "--rows rows.csv", "no positive"),
        (lambda: Path("rows.csv").write_text(ROWS + "a,61\n"), "--rows rows.csv", "two row counts"),
        (lambda: Path("run/initial.pt").unlink(), "--strategy fedadam", "--initial"),
        (lambda: write_recording("out"), "", "--output out is in use"),
        (lambda: save("run/bank_1_3.pt", initial()), "", "which number in bank_1_3.pt"),
        (lambda: Path("run").rename("moved"), "", "run is not a folder"),
        (lambda: None, "--pattern {round}/{name}.pt", "must hold {client} and {round}"),
        (lambda: None, "--pattern {round}/{client}.pt", "fits no file"),
        (lambda: None, "--pattern round_{round}/l{client}.pt", "only the client 'iar'"),
        (lambda: None, "--initial missing.pt", "missing.pt is not a file"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(refusal, spoil, flags, message):
    save_run()
    spoil()
    assert message in refusal(flags)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rounds(record):
    def peak(folder, n_rounds):
        for number in range(n_rounds + 1):
            for name in ("a", "b") if number else ("global",):
                save(f"{folder}/{name}_{number}.npz", {"w": np.full(200_000, number + 1, np.float32)})
        tracemalloc.start()
        assert run(["record", folder, "--output", f"{folder}-recording"]) == 0
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    save_run()
    record()  # So that no import is counted.
    assert peak("long", 12) < 1.25 * peak("short", 3)


def test_the_manuals_example_pays_the_faulty_client_least(importable, flce_json, capsys):
    root = Path(__file__).parents[2]
    page = (root / "docs/guides/recordings.md").read_text("utf-8")
    runpy.run_path(str(root / "examples/checkpoints/train.py"))
    recording, valuing = re.findall(r"^\$ flce (.*)", page.replace("\\\n", ""), re.M)
    assert run(shlex.split(recording)) == 0
    assert all(line.strip() in page for line in capsys.readouterr().out.splitlines())
    assert open_recording("recording").n_rounds == 12
    contributions = flce_json(f"{valuing} --no-tracking")["contributions"]
    assert contributions["faulty"] < 0 < min(contributions["north"], contributions["south"])
