"""Four banks fine-tune one language model with LoRA to route their customers' questions."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import flce

BASE = "distilbert/distilbert-base-uncased"
BANKS = ("north", "south", "east", "corrupted")
N_TOPICS, N_TOKENS = 6, 16
ATTENTION = r".*\.(q_lin|v_lin|query|value)"
"""The layers that make queries and values, as DistilBERT and BERT name them."""


def with_lora(n_outputs: int, base: str = BASE) -> nn.Module:
    """Train rank-4 adapters on the attention layers, and a new last layer. All else is frozen."""
    model = AutoModelForSequenceClassification.from_pretrained(base, num_labels=n_outputs)
    model.pre_classifier = nn.Identity()  # DistilBERT would put an untrained layer here.
    config = LoraConfig(r=4, lora_alpha=8, target_modules=ATTENTION, modules_to_save=["classifier"])
    return get_peft_model(model, config)


def federate(folder: Path, base: str = BASE, rows: int = 96, seed: int = 0) -> flce.Federation:
    """Deal questions on the commonest topics to the banks. One bank's export has garbled their text."""
    train, test = (pd.read_csv(folder / f"{name}.csv") for name in ("train", "test"))
    topics = sorted(train["category"].value_counts().index[:N_TOPICS])
    train, test = (table[table["category"].isin(topics)] for table in (train, test))
    train = train.sample(rows * len(BANKS), random_state=seed)
    tables = {bank: train[i :: len(BANKS)].copy() for i, bank in enumerate(BANKS)}

    rng, words = np.random.default_rng(seed), " ".join(train["text"]).split()
    garbled = tables["corrupted"]
    garbled["text"] = [" ".join(rng.choice(words, len(text.split()))) for text in garbled["text"]]

    tokenizer = AutoTokenizer.from_pretrained(base)

    def encode(table: pd.DataFrame) -> dict[str, np.ndarray]:
        tokens = tokenizer(
            list(table["text"]),
            max_length=N_TOKENS,
            padding="max_length",
            truncation=True,
            return_tensors="np",
        )
        return {
            "input_ids": tokens["input_ids"],
            "attention_mask": tokens["attention_mask"],
            "labels": table["category"].to_numpy(),
        }

    return flce.load_arrays({bank: encode(table) for bank, table in tables.items()}, test=encode(test))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds banking77's train.csv and test.csv")
    parser.add_argument("--base", default=BASE, help="a model of the BERT family, on the hub or in a folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    federation = federate(arguments.folder, arguments.base, seed=arguments.seed)
    settings = {"rounds": 2, "batch_size": 8, "lr": 0.003, "seed": arguments.seed, "precision": "off"}
    print(flce.estimate(federation, model=with_lora, model_options={"base": arguments.base}, **settings))
