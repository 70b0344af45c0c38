"""Six regions train one Cox model of survival after breast cancer."""

import argparse
from pathlib import Path

import pandas as pd
from torch import nn

import flce


def cox(n_features: int) -> nn.Module:
    """The log-risk is linear in the features, and starts at 0 for everybody."""
    model = nn.Linear(n_features, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


def read_patients(folder: Path) -> pd.DataFrame:
    """Return the patients with their region. FLamby keeps that in a second file, as in `train_3`."""
    patients = pd.read_csv(folder / "brca.csv")
    if "region" not in patients:
        places = pd.read_csv(folder / "dataset_creation_scripts" / "train_test_split.csv")
        patients = patients.merge(places[["pid", "fold2"]])
        patients["region"] = "region-" + patients["fold2"].str[-1]
    return patients.drop(columns=["pid", "fold2", "split"], errors="ignore")


def federate(folder: Path, folds: int = 5) -> flce.Federation:
    """Deaths are few, so the hold-out rotates, and every patient is a test row once."""
    patients = read_patients(folder)
    patients["age_at_index"] = (patients["age_at_index"] - 60) / 15  # The other features are 0 or 1.
    clients = {
        str(region): (rows.drop(columns=["T", "E", "region"]), (rows["T"], rows["E"]))
        for region, rows in patients.groupby("region")
    }
    return flce.load_arrays(clients, task="survival", folds=folds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds brca.csv")
    print(flce.estimate(federate(parser.parse_args().folder), model=cox, rounds=10, lr=0.02))
