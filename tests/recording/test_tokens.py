"""Recordings of models for text score as those models do themselves."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import flce
from flce.core.errors import InputError
from flce.recording import Recorder, open_recording

LABELS = torch.arange(12) % 3
LENGTHS = 2 + torch.arange(12) % 5
MASK = (torch.arange(6) < LENGTHS[:, None]).long()
TOKENS = torch.tensor(np.random.default_rng(0).integers(1, 20, (12, 6))) * MASK


def record_one_step(model, arrays):
    """Record a round that moves each trained parameter, and leave the model at its result."""
    recorder = Recorder("run", arrays(model), strategy="fedavg", test=(TOKENS, LABELS))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn(parameter.shape)
    recorder.add_round({"a": (arrays(model), 1)}, arrays(model))


def assert_scores_as(logits, **scoring):
    history = open_recording("run", threads=1, **scoring)
    (round_,) = history
    scores = dict(zip(history.metrics, history.score(round_.end[None])[0], strict=True))
    assert scores["log-loss"] == pytest.approx(-nn.functional.cross_entropy(logits, LABELS).item(), rel=1e-5)
    assert list(flce.estimate(history).contributions) == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "options"), [(dict, {}), (dict, {"use_dora": True}), (lambda saved: list(saved.values()), {})]
)
def test_lora_is_valued_under_pefts_names_and_with_its_padding_masked(form, options):
    peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    base = transformers.BertModel(transformers.BertConfig(vocab_size=20, initializer_range=0.5, **sizes))
    base.save_pretrained("base")

    def factory():
        classifier = transformers.BertForSequenceClassification.from_pretrained("base", num_labels=3)
        return peft.get_peft_model(classifier, peft.LoraConfig(task_type="SEQ_CLS", r=2, **options))

    model = factory().eval()
    record_one_step(model, lambda model: form(peft.get_peft_model_state_dict(model)))
    assert_scores_as(model(input_ids=TOKENS, attention_mask=MASK).logits, model=factory)


class Bag(nn.Module):
    """It looks tokens up without an embedding layer, and `wrap` makes its result of logits and features."""

    def __init__(self, wrap=lambda logits, features: logits):
        super().__init__()
        self.table, self.head, self.wrap = nn.Parameter(torch.randn(20, 4)), nn.Linear(4, 3), wrap

    def forward(self, tokens):
        features = nn.functional.embedding(tokens, self.table).mean(dim=1)
        return self.wrap(self.head(features), features)


@pytest.mark.parametrize("test", [None, (TOKENS.numpy().astype(np.uint16), LABELS), "test.csv"])
def test_token_ids_stay_integers(test):
    record_one_step(model := Bag(), nn.Module.state_dict)
    pd.DataFrame(TOKENS.numpy()).add_prefix("t").assign(y=LABELS.numpy()).to_csv("test.csv", index=False)
    assert_scores_as(model(TOKENS), model=Bag, test=test, target="y" if isinstance(test, str) else None)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits, features: (logits,),
        lambda logits, features: (logits, features),
        lambda logits, features: [features, logits],
        lambda logits, features: (logits.sum(), logits, -logits),
        lambda logits, features: {"logits": logits, "features": features},
    ],
)
def test_the_logits_are_found_in_what_forward_returns(wrap):
    record_one_step(model := Bag(), nn.Module.state_dict)
    assert_scores_as(model(TOKENS), model=Bag(wrap))


def test_a_tuple_that_does_not_show_its_logits_is_refused():
    record_one_step(Bag(), nn.Module.state_dict)
    with pytest.raises(InputError, match="which part is the logits"):
        open_recording("run", model=Bag(lambda logits, features: (features, features[:, :2])))


def test_a_model_that_returns_a_tuple_trains_as_one_that_does_not():
    clients, values = {"a": (TOKENS[:6], LABELS[:6]), "b": (TOKENS[6:], LABELS[6:])}, []
    federation = flce.load_arrays(clients, test=(TOKENS, LABELS))
    for wrap in (lambda logits, features: logits, lambda logits, features: (features, logits)):
        torch.manual_seed(0)
        valuation = flce.estimate(federation, model=Bag(wrap), utility="log-loss", rounds=2, threads=1)
        values.append(valuation.contributions)
    assert values[0] == values[1]
