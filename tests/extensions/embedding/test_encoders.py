"""Which vectors an encoder gives, on which device, and which encoders are refused."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import flce
from flce.core.errors import InputError
from flce.extensions.embedding import embedder as embedding
from flce.extensions.embedding.cache import EmbeddingCache
from flce.extensions.embedding.encoder import Encoder
from flce.extensions.embedding.model_files import find_encoder
from tests.extensions.embedding.encoders import (
    SMALL,
    Image,
    from_hub,
    load_messages,
    messages,
    save_images,
    scaled,
    sentence_transformers,
    transformers,
)
from tests.pretend_cuda import pretend_cuda


def save_sentence_model(bert, pooling="mean", dense=False, prompt=None):
    from sentence_transformers.sentence_transformer import modules

    steps = [modules.Transformer(bert), modules.Pooling(8, pooling), *[modules.Dense(8, 5)] * dense]
    prompts = {"prompts": {"ask": prompt}, "default_prompt_name": "ask"} if prompt else {}
    model = sentence_transformers.SentenceTransformer(modules=steps, device="cpu", **prompts)
    model.save("saved", create_model_card=False)
    return model


@pytest.mark.parametrize(
    "saved", [{"pooling": "cls"}, {"pooling": "lasttoken"}, {"dense": True}, {"prompt": "my fee "}]
)
def test_texts_get_the_vectors_of_sentence_transformers_whatever_an_older_cache_holds(bert, saved):
    texts = list(messages(0).message)
    expected = scaled(save_sentence_model(bert, **saved).encode(texts))
    stale = {hashlib.sha256(text.encode()).digest(): np.ones(8, np.float16) for text in texts}
    EmbeddingCache(embedding.open_embedder("saved", "text").digest).put(stale)
    features = load_messages("saved", {"a": messages(0)}, hold_out=False).clients["a"].features
    np.testing.assert_allclose(features, expected, atol=2e-3)


def test_every_step_of_an_encoder_counts_and_none_may_be_a_pickle(bert):
    digests = set()
    for _ in range(2):
        save_sentence_model(bert, dense=True)
        digests.add(embedding.open_embedder("saved", "text").digest)
    assert len(digests) == 2
    Path("saved/2_Dense/model.safetensors").rename("saved/2_Dense/pytorch_model.bin")
    with pytest.raises(InputError, match="no weights in the safetensors format"):
        load_messages("saved")
    Path("saved/modules.json").unlink()
    with pytest.raises(InputError, match=r"pooling settings, but no modules\.json"):
        load_messages("saved")


def test_a_text_has_one_vector_in_any_batch_though_padding_would_shift_it(bert):
    folder = shutil.copytree(bert, "left")
    transformers.BertTokenizer.from_pretrained(bert, padding_side="left").save_pretrained(folder)
    left, right = (load_messages(encoder).digest for encoder in (folder, bert))
    assert left == right


def test_an_encoder_that_lacks_weights_or_is_random_stops(bert, vit):
    config = Path(shutil.copytree(bert, "deeper"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 2}))
    with pytest.raises(InputError, match=r"no weights for its layer encoder\.layer\.1"):
        load_messages("deeper")
    masking = transformers.ViTMAEConfig(image_size=8, patch_size=2, **SMALL)
    transformers.ViTMAEModel(masking).save_pretrained(shutil.copytree(vit, "masked"))
    save_images("north", 0)
    with pytest.raises(InputError, match="another vector each time"):
        flce.load_table("north", target=None, encoder="masked", clients=2)


def test_a_revision_is_fetched_and_its_commit_is_stored(bert, monkeypatch):
    def download(model, revision, **_):
        assert (model, revision) == ("some/model", "v2")
        return shutil.copytree(bert, Path("c0ffee").absolute())

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert "some/model@c0ffee" in load_messages("some/model@v2").encoding.model_dump_json()


@pytest.mark.slow
def test_a_timm_model_gives_the_features_that_timm_gives():
    timm = pytest.importorskip("timm", reason="needs the timm extra, with a torchvision that fits torch")
    name, _ = from_hub("timm/resnet18.a1_in1k")
    paths = [f"north/{file}".replace("\\", "/") for file in save_images("north", 0).file[3:7]]
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model(torch.stack([prepare(Image.open(path)) for path in paths])).numpy()
    vectors = embedding.open_embedder(name, "image").embed(paths)
    np.testing.assert_allclose(vectors, scaled(expected), rtol=2e-3, atol=2e-3)


def test_a_timm_model_names_its_extra(vit, monkeypatch):
    Path(shutil.copytree(vit, "resnet"), "config.json").write_text('{"pretrained_cfg": {}}')
    monkeypatch.setattr("flce.core.errors.find_spec", lambda module: module != "timm")
    with pytest.raises(InputError, match=r"\.\[timm\]"):
        find_encoder("resnet")


@pytest.mark.parametrize("trouble", [None, "little memory", "no memory", "other vectors"])
@pytest.mark.parametrize("medium", ["text", "image"])
def test_an_encoder_uses_a_gpu_only_while_that_gives_the_cpus_vectors(
    medium, trouble, bert, vit, monkeypatch
):
    from flce.extensions.embedding.pretrained import ImageModel, TextModel

    kind, folder = (TextModel, bert) if medium == "text" else (ImageModel, vit)
    save_images("a", 0)
    items = [*messages(0).message] if medium == "text" else [*map(str, Path("a").rglob("*.png"))]
    alone, embed, batches = kind("tiny", Path(folder)), kind.embed, []
    expected = np.concatenate([alone.embed([item]) for item in items])

    def troubled(model, batch):
        if not next(model.network.parameters()).is_cuda:
            return embed(model, batch)
        if len(batch) > {"little memory": 3, "no memory": 0}.get(trouble, np.inf):
            raise torch.OutOfMemoryError
        batches.append(len(batch))
        return embed(model, batch) * (1 + 1e-7 * (trouble == "other vectors"))

    monkeypatch.setattr(kind, "embed", troubled)
    with pretend_cuda() as card:
        found = Encoder(lambda: kind("tiny", Path(folder))).embed(items)
        assert card.was_given_up == (trouble in ("no memory", "other vectors"))
        assert card.was_given_up or sum(batches) == 1 + len(items)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
    assert card.mismatches == []


def test_an_encoder_runs_no_code_and_opens_no_pickle(bert):
    folder = shutil.copytree(bert, Path("own"))
    (folder / "net.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "net.Config", "AutoModel": "net.Net"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(InputError, match="without code of its own"):
        load_messages("own")
    assert not Path("ran").exists()
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="no weights in the safetensors format"):
        load_messages("own")


@pytest.mark.slow
def test_a_model_from_the_hub_puts_like_questions_together():
    name, _ = from_hub("sentence-transformers/all-MiniLM-L6-v2")
    assert re.fullmatch(r".+@[0-9a-f]{40}", name)
    texts = [
        "I lost my card",
        "What is the exchange rate?",
        "My wallet has gone missing",
        "How many euros for a dollar?",
    ]
    table = pd.DataFrame({"message": texts, "topic": ["lost", "rate"] * 2})
    features = load_messages(name, {"a": table}, hold_out=False).clients["a"].features
    assert features.shape == (4, 384)
    assert np.argsort(-features @ features.T)[:, 1].tolist() == [2, 3, 0, 1]
