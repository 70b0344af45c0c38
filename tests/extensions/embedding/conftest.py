"""Tiny encoders. They import late, since their module skips the tests where a library is missing."""

import json

import pytest
import torch


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from tests.extensions.embedding.encoders import SMALL, WORDS, transformers

    folder, vocabulary = (
        tmp_path_factory.mktemp("bert"),
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS],
    )
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=16, **SMALL)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """A classifier, whose files hold no pooling layer."""
    from tests.extensions.embedding.encoders import SMALL, transformers

    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SMALL)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)
