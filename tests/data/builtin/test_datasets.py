import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pooch
import pytest
import requests

from flce.core.errors import InputError
from flce.core.paths import data_dir
from flce.data.builtin import tables as builtin
from flce.data.builtin.catalogue import DATASETS, IMAGE_DATASETS, dataset_config
from flce.data.builtin.download import fetch
from flce.data.load.federation import load_dataset, load_federation
from flce.data.load.settings import DataSettings


@pytest.fixture
def server(monkeypatch):
    """Serve `server.body` on loopback, claiming `server.length` bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.status)
            self.send_header("Content-Length", str(server.length or len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.body, server.length, server.status, server.requests = b"whole file", None, 200, 0
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setattr(builtin, "UCI", server.url)
        yield server
        server.shutdown()
        thread.join()


def test_every_config_has_a_loader():
    assert set(DATASETS) == {*builtin.TABLES, *IMAGE_DATASETS}
    assert all(dataset_config(name).description for name in DATASETS)


def test_the_rules_give_the_known_endgames():
    labels = [board[-1] for board in builtin.endgames()]
    assert (labels.count("positive"), labels.count("negative")) == (626, 332)


def test_the_endgames_are_the_uci_file(shared):
    with zipfile.ZipFile(shared / "data/tictactoe/tic+tac+toe+endgame.zip") as archive:
        official = archive.read("tic-tac-toe.data").decode().split()
    assert sorted(map(",".join, builtin.endgames())) == sorted(official)


def test_tictactoe_needs_no_file_and_carries_the_papers_settings():
    federation = load_dataset("tictactoe", partition="label")
    assert (federation.sizes.sum(), len(federation.test), federation.input_shape) == (862, 96, (27,))
    paper = {"lr": 0.008, "rounds": 80, "hidden": 16, "batch_size": 16}
    assert federation.defaults == paper
    assert federation.digest == load_dataset("tictactoe", partition="label", alpha=0.8).digest
    settings = DataSettings(dataset="tictactoe", partition="label")
    assert federation.digest == load_federation(settings, seed=0, needs_test=False).digest


def test_digits_have_one_test_set_under_every_partition():
    even, skewed = load_dataset("digits"), load_dataset("digits", clients=100, partition="label")
    assert (even.task, even.n_outputs, even.input_shape) == ("multiclass", 10, (64,))
    assert even.test.digest == skewed.test.digest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "width", "positives"),
    [
        ("adult", 30_162, 104, 7_508),
        ("bank", 45_211, 51, 5_289),
        ("dota2", 102_944, 172, 54_284),
        ("heart", 920, 32, 509),
        ("wine", 6_497, 13, None),
    ],
)
def test_a_uci_set_passes_its_checksum_and_has_its_known_size(
    shared, server, monkeypatch, name, rows, width, positives
):
    (archive,) = (shared / "data" / name).iterdir()
    server.body = archive.read_bytes()
    monkeypatch.delenv("FLCE_DATA_DIR")
    federation = load_dataset(name)
    assert (data_dir() / name / archive.name).is_file()
    targets = np.concatenate([samples.targets for samples in (*federation.clients.values(), federation.test)])
    assert (len(targets), federation.input_shape) == (rows, (width,))
    assert federation.task == "regression" if positives is None else targets.sum() == positives
    assert all(column.kind != "ignored" for column in federation.columns)


def test_the_hospitals_are_the_clients(shared):
    federation = load_dataset("heart")
    sizes = {"cleveland": 273, "hungary": 265, "switzerland": 111, "long-beach": 180}
    assert dict(zip(federation.names, federation.sizes, strict=True)) == sizes
    # Switzerland measured no cholesterol. Its features are age, ca and its flag, chol and its flag, ...
    assert (federation.clients["switzerland"].features[:, 3:5] == [0, 1]).all()


def test_images_are_sampled_then_split(shared):
    federation = load_dataset("mnist", clients=3, max_rows=300)
    assert (federation.sizes.tolist(), len(federation.test)) == ([100] * 3, 1000)
    assert (federation.input_shape, federation.test.features.dtype) == ((1, 28, 28), np.float32)
    assert federation.test.features.mean() == pytest.approx(0, abs=0.05)


def test_credit_card_is_placed_by_the_user_and_loses_its_id():
    path = data_dir() / "creditcard" / "creditcard_2023.csv"
    with pytest.raises(InputError, match=r"kaggle\.com") as error:
        load_dataset("creditcard")
    assert str(path) in str(error.value)
    path.parent.mkdir(parents=True)
    path.write_text("id,V1,Amount,Class\n" + "".join(f"{i},{i % 7},{i % 3},{i // 20}\n" for i in range(40)))
    assert [column.name for column in load_dataset("creditcard").columns] == ["Class", "Amount", "V1"]


WHOLE = hashlib.sha256(b"whole file").hexdigest()


def test_a_file_is_downloaded_once(server):
    for _ in range(2):
        assert fetch("set", f"{server.url}/a+b.zip", WHOLE).read_bytes() == b"whole file"
    assert server.requests == 1
    assert list((data_dir() / "set").iterdir()) == [data_dir() / "set" / "a+b.zip"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"body": b"whole", "length": 10}, "broke off"),
        ({"body": b"whole"}, "wrong checksum"),
        ({"status": 404}, "404"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, fault, message):
    vars(server).update(fault)
    with pytest.raises(InputError, match=message):
        fetch("set", f"{server.url}/a.zip", WHOLE)
    assert not list((data_dir() / "set").iterdir())
    server.body, server.length, server.status = b"whole file", None, 200
    assert fetch("set", f"{server.url}/a.zip", WHOLE).is_file()


def test_a_download_that_is_no_archive_fails_its_checksum(server):
    with pytest.raises(InputError, match="wrong checksum"):
        load_dataset("wine")


def test_offline_the_message_says_which_file_to_put_where(monkeypatch):
    def offline(*arguments):
        raise requests.ConnectionError

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", offline)
    with pytest.raises(InputError) as error:
        load_dataset("adult")
    assert "https://archive.ics.uci.edu/static/public/2/adult.zip (no connection)" in str(error.value)
    assert str(data_dir() / "adult" / "adult.zip") in str(error.value)


def test_a_placed_file_is_read_as_it_is_and_a_broken_one_is_named():
    path = Path(data_dir(), "wine", "wine+quality.zip")
    path.parent.mkdir(parents=True)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for colour in "red", "white":
            archive.writestr(f"winequality-{colour}.csv", "pH;quality\n" + "3.1;5\n3.3;6\n" * 5)
    path.write_bytes(content.getvalue()[:-30])
    with pytest.raises(InputError, match=r"Cannot read .*Delete it"):
        load_dataset("wine")
    path.write_bytes(content.getvalue())
    assert load_dataset("wine").sizes.sum() == 18
