"""The inputs and commands behind 8760ba9.zip.

Most samples are scored by log-loss, which rounding on another processor moves only a little.
"""

import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

NETS = """
from torch import nn


def plain(n_features, n_outputs, width=4):
    return nn.Sequential(nn.Linear(n_features, width), nn.Tanh(), nn.Linear(width, n_outputs))


def linear():
    return nn.Linear(2, 1)
"""
ROWS = {"north": 131, "south": 92, "east": 73}
WORDS = ["pain", "fever", "cough", "rested", "well", "eats"]

TABLE = "--data sites.csv --client-column site"
SITES = f"{TABLE} --target outcome"
TWO_FILES = "--data north.csv --data south.csv --target outcome"
FILES = f"{TWO_FILES} --data east.csv"
OWN_TESTS = " ".join(f"--client-test {site}-test.csv" for site in ROWS)
VISITS = "--data visits.csv --client-column site --target outcome"
VERTICAL = "--vertical --key patient --data clinic.csv --data lab.csv --data registry.csv --target outcome"
RECORDED = "--recording recording --model pinned_nets:linear --utility log-loss"
SMOOTH = "--rounds 3 --lr 0.05 --utility log-loss"
SHARDS = "--method shard-shapley --method-option shard_rows=30 --budget 40"
SCIKIT = "--model sklearn.linear_model:LogisticRegression --utility log-loss"
OWN = "--model pinned_nets:plain"
COSTS = "--utility cost --utility-option miss=5 --utility-option false-alarm=1"
VALUED = {
    "exact": f"{TWO_FILES} --test held-out.csv {SMOOTH} --currency EUR",
    "later": f"{FILES} --test held-out.csv {SMOOTH} --currency EUR --encoding-from results/exact",
    "withheld": f"{SITES} {SMOOTH} --currency EUR --attack replicate --attacker south --statements "
    "--withhold-flagged",
    "attacked": f"{SITES} {SMOOTH} --attack flip-labels --attacker east --attack-ratio 0.9",
    "repeats": f"{SITES} {SMOOTH} --repeats 2 --method tmc-shapley --budget 6",
    "folds": f"{SITES} {SMOOTH} --folds 3 --explain-by ward",
    "group": f"{VISITS} {SMOOTH} --ignore seen --group patient",
    "latest": f"{VISITS} {SMOOTH} --ignore patient --latest seen",
    "shards": f"{SITES} {SMOOTH} {SHARDS}",
    "shards-folds": f"{SITES} {SMOOTH} {SHARDS} --folds 2",
    "owner": f"{SITES} {SMOOTH} --owner acme=south,east",
    "half-rows": f"{SITES} {SMOOTH} --half-rows",
    "client-test": f"{FILES} {OWN_TESTS} {SMOOTH} --weighting site",
    "live": f"--live local {FILES} {SMOOTH} --explain-by ward",
    "live-folds": f"--live local {TWO_FILES} {SMOOTH} --folds 2",
    "live-shards": f"--live local {TWO_FILES} {SMOOTH} {SHARDS}",
    "scikit": f"{SITES} {SCIKIT}",
    "vertical": f"{VERTICAL} {SCIKIT}",
    "own-module": f"{SITES} {SMOOTH} {OWN} --model-option width=3",
    "regression": f"{TABLE} --target dose --rounds 4 --lr 0.05 --explain-by age",
    "multi-class": f"{TABLE} --target ward {SMOOTH}",
    "average-precision": f"{SITES} --rounds 3 --lr 0.05 --utility average-precision",
    "cost": f"{SITES} --rounds 3 --lr 0.05 {COSTS}",
    "text": f"--data notes.csv --client-column site --target outcome --text note --encoder encoder {SMOOTH}",
    "levelled-blend": f"{RECORDED} --method levelled-blend",
    "multi-round": f"{RECORDED} --method multi-round",
}
ESTIMATES = {name: f"{flags} --pot 100" for name, flags in VALUED.items()}
OTHERS = {
    "compare": f"compare {SITES} {SMOOTH} --methods shapley,tmc-shapley --budget 5 --seeds 2 --pot 10",
    "tune": f"tune {SITES} --utility log-loss --rounds 3 --trials 3",
    "tune-own": f"tune {SITES} --utility log-loss --rounds 2 --trials 2 {OWN}",
    "tuned": f"estimate {SITES} --utility log-loss --tuned",
    "tuned-own": f"estimate {SITES} --utility log-loss --tuned {OWN}",
    "benchmark": f"benchmark effectiveness {SITES} --seeds 1 --rounds 2 --variants shapley,individual",
}
COMMANDS = {name: f"estimate {flags}" for name, flags in ESTIMATES.items()} | OTHERS
FROM_PYTHON = {
    "python-folds": "log-loss",
    "quantity-folds": "data-quantity",
    "cosine-folds": "cosine-gradient",
}
"""Each result's utility. The command refuses --folds with the last two."""


def estimate_with_folds(utility):
    import flce

    federation = flce.load_table("sites.csv", target="outcome", client_column="site", folds=3)
    return flce.estimate(federation, utility=utility, rounds=3, threads=1, cache=False), federation


def patients(rng, rows):
    age = rng.integers(20, 90, rows)
    dose = (age / 20 + rng.normal(size=rows) / 2).round(3)
    return pd.DataFrame(
        {
            "dose": dose,
            "age": np.where(np.arange(rows) % 17, age, np.nan),
            "ward": np.array(list("abc"))[np.digitize(age + 8 * rng.normal(size=rows), [45, 65])],
            "outcome": np.where(dose + rng.normal(size=rows) / 2 > 2.9, "cured", "ill"),
        }
    )


def write_tables(rng):
    sites = {site: patients(rng, rows) for site, rows in ROWS.items()}
    tables = sites | {f"{site}-test": patients(rng, rows // 3) for site, rows in ROWS.items()}
    pooled = pd.concat([table.assign(site=site) for site, table in sites.items()], ignore_index=True)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(len(pooled)), "D")
    keyed = pooled.assign(patient=[f"p{row}" for row in pooled.index])
    notes = [" ".join(rng.choice(WORDS[:4] if ill else WORDS[2:], 4)) for ill in pooled.outcome == "ill"]
    tables |= {
        "held-out": patients(rng, 60),
        "sites": pooled,
        "visits": pooled.assign(patient=[f"p{row // 3}" for row in pooled.index], seen=days),
        "notes": pooled[["site", "outcome"]].assign(note=notes),
        "clinic": keyed[["patient", "outcome", "ward"]],
        "lab": keyed[["patient", "dose"]].iloc[::-1],
        "registry": keyed[["patient", "age"]].iloc[20:],
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)


def write_encoder():
    import torch
    import transformers

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=16, **sizes)
    transformers.BertModel(config).save_pretrained("encoder")
    transformers.BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained("encoder")


def write_recording(rng):
    import flce

    features = rng.normal(size=(50, 2)).astype(np.float32)
    model = {"weight": np.float32([[0.1, -0.2]]), "bias": np.float32([0.05])}
    recorder = flce.Recorder("recording", model, strategy="fedavg", test=(features, features.sum(1) > 0))
    steps, rows = {"a": [0.3, 0.2], "b": [0.1, 0.3], "c": [-0.1, 0.05]}, {"a": 30, "b": 20, "c": 10}
    for _ in range(3):
        weights = {c: model["weight"] + np.float32(steps[c] + rng.normal(size=2) / 20) for c in steps}
        sent = {client: (model | {"weight": weights[client]}, rows[client]) for client in steps}
        mean = np.average(list(weights.values()), axis=0, weights=list(rows.values()))
        model = model | {"weight": mean.astype(np.float32)}
        recorder.add_round(sent, model)


def shrink_charts():
    """A result seals its charts, so they must stay. At full size they would double the archive."""
    from matplotlib.figure import Figure

    save = Figure.savefig
    Figure.savefig = lambda figure, *args, **options: save(figure, *args, **options | {"dpi": 12})


def write_inputs():
    shrink_charts()
    rng = np.random.default_rng(0)
    write_tables(rng)
    write_recording(rng)
    write_encoder()
    Path("pinned_nets.py").write_text(NETS)


def value_self_reported():
    """The public way to this result needs a Flower run, so this calls the release's own modules."""
    reports = pkgutil.resolve_name("flce.estimators.self_scores:Reports")
    value = pkgutil.resolve_name("flce.valuing.self_reported:value_self_reported")
    rounds = [
        reports(np.arange(3), 0.5, 0.7, np.array([0.62, 0.58, 0.51]), np.array([0.6, 0.63, 0.69])),
        reports(np.array([0, 2]), 0.7, 0.8, np.array([0.77, 0.72]), np.array([0.73, 0.78])),
    ]
    return value(["a", "b", "c"], rounds, "fair-private", {}, utility="accuracy")


def finish(run_json):
    """Store what no command above writes, and return what else the release printed."""
    import flce

    valued = {name: estimate_with_folds(utility) for name, utility in FROM_PYTHON.items()}
    printed = {}
    for name, (valuation, source) in (valued | {"self-reported": (value_self_reported(), None)}).items():
        flce.report(valuation, source, pot=100, output=f"results/{name}")
        printed[name] = valuation.to_dict() | run_json(f"report results/{name} --output again/{name}")
    run_json("ledger add results/exact --period 2026-Q1")
    run_json("ledger add results/withheld --period 2026-Q2")
    run_json("ledger release south --period 2026-Q2 --amount 1 --reason 'Some rows were confirmed.'")
    run_json("ledger forfeit south --period 2026-Q2 --amount 2")
    printed |= {
        "ledger": run_json("ledger show"),
        "verify": run_json("verify results/exact"),
        "report": run_json("report results/exact --output again/exact"),
        "studies": run_json("benchmark"),
    }
    shutil.rmtree("again")
    return printed
