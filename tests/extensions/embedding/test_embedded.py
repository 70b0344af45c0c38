"""Text and images, with tiny random encoders that are saved in folders, and with one from the hub."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import flce
from flce.core.errors import InputError
from flce.extensions.embedding import embedder as embedding
from flce.extensions.embedding.cache import EmbeddingCache
from flce.extensions.embedding.images import read_image
from flce.live.connect import open_live
from flce.live.protocol.settings import SitePolicy
from flce.live.site.site import Site
from flce.training.execution import Execution
from tests.extensions.embedding.encoders import Image, load_messages, messages, save_images, transformers
from tests.joint.models import reported
from tests.live.sites import InProcess, meet


def test_a_text_becomes_the_mean_of_its_tokens_beside_the_other_columns(bert):
    table = messages(0).assign(age=np.arange(20) % 2)
    table.loc[3, "message"] = " "
    features = load_messages(bert, {"a": table}, hold_out=False).clients["a"].features
    model, tokenizer = (
        kind.from_pretrained(bert) for kind in (transformers.BertModel, transformers.BertTokenizer)
    )
    for row, text in table.message.drop(3).items():
        with torch.no_grad():
            tokens = tokenizer(text, truncation=True, max_length=16, return_tensors="pt")
            mean = model(**tokens).last_hidden_state[0].mean(dim=0)
        np.testing.assert_allclose(features[row, 1:], mean / mean.square().mean().sqrt(), atol=2e-3)
    assert features[:, 0].tolist() == [-1, 1] * 10 and not features[3, 1:].any()


def test_the_joint_model_embeds_new_texts_and_images(bert, vit):
    table = messages(0, 60).assign(message=["card lost", "the fee"] * 30, topic=["loss", "cost"] * 30)
    model = reported(load_messages(bert, {"a": table[:30], "b": table[30:]}), model="logistic").model
    assert model.predict({"message": ["the  fee", "card lost"]}).tolist() == ["cost", "loss"]
    assert len(model.predict({"message": [None]})) == 1
    for seed, site in enumerate("abc"):
        save_images(site, seed)
    model = reported(flce.load_table(["a", "b"], target=None, encoder=vit, folds=2), model="logistic").model
    assert model.predict({"image": ["c/light/9.png", "c/dark/0.png"]}).tolist() == ["light", "dark"]


def test_each_text_is_embedded_once_and_the_cache_changes_nothing(bert, monkeypatch, caplog):
    from flce.extensions.embedding.pretrained import TextModel

    embedded, embed = [], TextModel.embed
    monkeypatch.setattr(TextModel, "embed", lambda self, texts: embedded.extend(texts) or embed(self, texts))
    monkeypatch.setattr(embedding.PretrainedEmbedder, "_check_repeats", lambda *_: None)
    first = load_messages(bert)
    copy = shutil.copytree(bert, "copy")
    respaced = messages(1).assign(message=lambda table: table.message.str.replace(" ", " \r\n"))
    later = load_messages(copy, {"a": messages(0), "b": respaced, "c": messages(2)}, encoding_from=first)
    embedded = [text for text in embedded if text != "a"]  # Each model is tried on this when it is loaded.
    assert sorted(embedded) == sorted({text for seed in range(3) for text in messages(seed).message})
    assert later.clients["b"].digest == first.clients["b"].digest

    folder = EmbeddingCache(first.encoding.features[0].digest).folder
    for number, path in enumerate(sorted(folder.iterdir(), key=lambda path: -path.stat().st_size)):
        path.write_bytes(path.read_bytes()[:-2] + b"\x7f" * (2 - number % 2))
    monkeypatch.setitem(embedding.STEP, "text", 7)
    assert load_messages(bert).digest == first.digest
    shutil.rmtree(folder)
    folder.touch()
    assert load_messages(bert).digest == first.digest
    assert "Embeddings cannot be kept" in caplog.text


def test_stored_embeddings_still_open():
    cache = EmbeddingCache("sample")
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "embeddings-1", cache.folder.parent)
    assert {key: vector.tolist() for key, vector in cache.get([b"a" * 32, b"c" * 32]).items()} == {
        b"a" * 32: [1, -1]
    }


def test_folders_of_images_are_valued_and_equal_tables_of_their_paths(vit, caplog):
    for seed, name in enumerate(["north.1", "south"]):
        save_images(name, seed).to_csv(Path(name, f".{name}.csv"), index=False)
    Path("south/dark/notes.txt").touch()
    Path("south/dark/._0.png").touch()
    folders = flce.load_table(["north.1", "south"], target=None, encoder=vit)
    assert (folders.names, folders.classes, folders.input_shape) == (
        ("north.1", "south"),
        ("dark", "light"),
        (8,),
    )
    assert "no images: 1, starting with south/dark/notes.txt" in caplog.text
    tables = {name: f"{name}/.{name}.csv" for name in folders.names}
    embedding._opened.cache_clear()  # A random pooling layer would now differ.
    shutil.rmtree("cache/embeddings-1")
    assert flce.load_table(tables, target="label", image="file", encoder=vit).digest == folders.digest
    save_images("test", 2)
    tested = flce.load_table(["north.1", "south"], target=None, test="test", encoder=vit)
    valuation = flce.estimate(tested, utility="accuracy", rounds=5, lr=0.05, empty="zero", threads=1)
    assert valuation.engine == "compiled"
    assert sum(valuation.contributions.values()) == pytest.approx(1)


def test_images_are_read_as_they_look():
    Image.fromarray(np.array([[0, 1000, 4000]], np.uint16)).save("deep.png")
    assert np.asarray(read_image(Path("deep.png")))[0, :, 0].tolist() == [0, 64, 255]
    Image.new("RGBA", (1, 1)).save("clear.png")
    assert read_image(Path("clear.png")).getpixel((0, 0)) == (255, 255, 255)
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was held upright.
    Image.new("L", (4, 2)).save("turned.jpg", exif=exif)
    assert read_image(Path("turned.jpg")).size == (2, 4)


def test_bad_images_are_named(vit, bert):
    table = save_images("north", 0)
    with pytest.raises(InputError, match="is not a model for images"):
        flce.load_table("north", target=None, encoder=bert, clients=2)
    with pytest.raises(InputError, match=r"in row 0, which is no file"):
        flce.load_table(table, target="label", image="file", encoder=vit)
    Path("north/light/7.png").write_text("not an image")
    with pytest.raises(InputError, match=r"Cannot read the image .*light/7\.png"):
        flce.load_table("north", target=None, encoder=vit, clients=2)
    Path("north/loose.png").touch()
    with pytest.raises(InputError, match="lies in no class's folder"):
        flce.load_table("north", target=None, encoder=vit, clients=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": None}, "such as --encoder sentence-transformers"),
        ({"text": ()}, "with --text or --image"),
        ({"image": "message"}, "either --text or --image"),
        ({"text": "mesage"}, "Did you mean 'message'"),
        ({"ignore": "message"}, "both ignored and text"),
        ({"encoder": "./nowhere"}, "is not a folder"),
    ],
)
def test_bad_settings_are_refused(bert, options, message):
    with pytest.raises(InputError, match=message):
        load_messages(**{"encoder": bert} | options)


def test_an_earlier_encoding_needs_the_same_encoder(bert):
    first, other = load_messages(bert), shutil.copytree(bert, Path("other"))
    (other / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    with pytest.raises(InputError, match="another version of other"):
        load_messages("other", encoding_from=first)
    with pytest.raises(InputError, match="Name its encoder with --encoder"):
        load_messages(None, text=(), encoding_from=first)


@pytest.mark.parametrize("medium", ["text", "image"])
def test_live_sites_embed_their_own_rows_as_pooling_would(medium, bert, vit):
    if medium == "text":
        files, reading = (
            [Path("a.csv"), Path("b.csv")],
            {"target": "topic", "text": "message", "encoder": bert},
        )
        for seed, path in enumerate(files):
            messages(seed, rows=40).to_csv(path, index=False)
    else:
        files, reading = [Path("a"), Path("b")], {"target": None, "encoder": vit}
        for seed, folder in enumerate(files):
            save_images(folder, seed)
    live = meet(files, {name: {"allow_encoder": reading["encoder"]} for name in "ab"}, folds=2, **reading)
    pooled = flce.load_table(files, weighting="rows", folds=2, **reading)
    assert live.encoding.width == 8
    assert {name: held.rows_digest for name, held in live.holdings.items()} == {
        name: rows.digest for name, rows in pooled.clients.items()
    }


def test_sites_whose_copies_of_the_encoder_differ_are_named(bert):
    files, other = [Path("north.csv"), Path("south.csv")], shutil.copytree(bert, Path("other"))
    (other / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    for seed, path in enumerate(files):
        messages(seed).to_csv(path, index=False)
    policy = SitePolicy.parse({"min_label_rows": 1, "min_part_rows": 1})
    sites = [
        Site(path, policy, Execution(threads=1), plan=None, reading={"encoder": own})
        for path, own in zip(files, [bert, "other"], strict=True)
    ]
    with pytest.raises(InputError, match=r"copies of the encoder some/model differ.*north.*south"):
        open_live({"target": "topic", "text": "message", "encoder": "some/model"}, InProcess(sites))


def test_the_manuals_images_are_valued_and_verified(vit, flce_json):
    root = Path(__file__).parents[3]
    page = (root / "docs/reference/other-data.md").read_text("utf-8")
    runpy.run_path(str(root / "examples/images/make_folders.py"))
    (flags,) = re.findall(r"flce estimate (--data north .*)facebook/dinov2-small", page)
    result = flce_json(f"estimate {flags}{vit} --rounds 2 --no-tracking --output result")
    assert result["data"]["rows"] == {"north": 40, "south": 40, "careless": 40}
    checks = flce_json(f"verify result {flags}{vit} --sample 2")["checks"]
    assert {check["name"]: check["status"] for check in checks}["Retraining"] == "passed"


def test_a_vertical_client_may_hold_text(bert):
    table = messages(0, 120).rename_axis("person")
    table["age"] = np.random.default_rng(1).normal(size=len(table))
    holdings = {"bank": table[["topic", "age"]], "desk": table[["message"]].iloc[::-1]}
    federation = flce.load_vertical(
        holdings, key="person", target="topic", text="message", encoder=bert, hold_out=False
    )
    assert federation.by_client(federation.rows)["desk"].features.shape == (120, 8)
    paid = flce.estimate(federation, utility="verfedsv").contributions
    assert paid["desk"] > 3 * paid["bank"]
