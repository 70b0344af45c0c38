"""The LoRA and survival examples, on made-up rows whose worst client is known."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.models.flat import flatten
from tests.engines.jobs import job_for

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL_BASE = "sentence-transformers/all-MiniLM-L6-v2"


def test_the_survival_example_reads_flambys_files_and_finds_the_region_with_reversed_times():
    rng, regions = np.random.default_rng(0), np.arange(180) % 3
    ages = rng.normal(60, 15, 180)
    times = np.exp(np.where(regions == 1, 1, -1) * (ages - 60) / 15)
    patients = pd.DataFrame({"pid": range(180), "age_at_index": ages, "E": rng.random(180) < 0.7, "T": times})
    patients.to_csv("brca.csv", index=False)
    Path("dataset_creation_scripts").mkdir()
    places = pd.DataFrame({"pid": range(180), "fold": "train", "fold2": [f"train_{i}" for i in regions]})
    places[::-1].to_csv("dataset_creation_scripts/train_test_split.csv", index=False)

    example = runpy.run_path(str(EXAMPLES / "survival/survival.py"))
    valuation = flce.estimate(example["federate"](Path(), folds=2), model=example["cox"], rounds=1, threads=1)
    found = valuation.contributions
    assert valuation.utility == "concordance"
    assert found["region-1"] < 0 < min(found["region-0"], found["region-2"])


@pytest.mark.slow
def test_the_lora_example_trains_only_adapters_and_puts_garbled_text_last():
    pytest.importorskip("peft")
    example = runpy.run_path(str(EXAMPLES / "lora/lora.py"))
    questions = pd.DataFrame(
        {
            "text": [
                "my card was stolen",
                "exchange rate for euros",
                "I lost my card",
                "what a dollar costs",
            ],
            "category": ["lost", "rate"] * 2,
        }
    )
    pd.concat([questions] * 12).to_csv("train.csv")
    questions.to_csv("test.csv")
    settings = {"model": example["with_lora"], "model_options": {"base": SMALL_BASE}}
    try:
        federation = example["federate"](Path(), SMALL_BASE, rows=12)
        job = job_for(federation, **settings)
    except (OSError, flce.InputError) as error:
        if not isinstance(error.__cause__ or error, OSError):
            raise
        pytest.skip(f"The Hugging Face hub is out of reach: {error}")

    # Six layers have two adapters of rank 4 on a width of 384. The buffers are 512 positions and 512 types.
    assert len(flatten(job.model)) == 6 * 2 * (2 * 4 * 384) + (384 + 1) + 2 * 512
    settings |= {"rounds": 1, "batch_size": 4, "lr": 0.01, "threads": 1}
    found = flce.estimate(federation, method="individual", utility="log-loss", **settings).contributions
    assert min(found, key=found.get) == "corrupted"
