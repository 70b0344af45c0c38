"""Valuing one file for each site. Run `python -m benchmarks.summaries PART ...`; a miss exits with 1.

The constants of flce/summaries were chosen on the suite's seeds 0 to 2, and on Bank by job, Adult by
education and by relationship, and even splits of Adult and wine. No part here uses those federations.
"""

import argparse
import logging
import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import flce
from benchmarks.fixed_work import estimate
from benchmarks.natural import heart
from flce.core.fitness import too_rough
from flce.core.shares import pot_shares
from flce.data.federation import Samples
from flce.data.schema import Column
from flce.data.split.hold_out import with_hold_out
from flce.estimators.semivalues import shapley_of_table
from flce.estimators.subsets import all_coalitions
from flce.pipelines.studies.ground_truth import SEED_GAP
from flce.pipelines.studies.natural import as_cells, by_column
from flce.pipelines.studies.suite import MOST_ROWS, plant
from flce.summaries.file.plan import ColumnPlan
from flce.summaries.file.summary import BLOCKS, SiteSummary
from flce.summaries.server.ridge import FoldSums, squared_errors
from flce.summaries.settings import SummarySettings
from flce.summaries.site.columns import SiteColumn
from flce.summaries.site.exact import exact_summary, in_blocks
from flce.summaries.site.mechanism import Mechanism
from flce.summaries.site.noisy import noisy_summary
from flce.summaries.site.reading import RowsToSum, read_site
from flce.valuing.quality import misallocated

BARE, USUAL = 1, SummarySettings().min_label_rows
SUITE_TABLES = (
    *("adult+sizes", "adult+classes", "adult+noisy-labels", "tictactoe+classes", "tictactoe+twins"),
    *("wine+sizes", "wine+classes", "wine+noisy-features", "heart+sites"),
)
"""The suite's other tables plant a cheat in the updates, of which a summary has none."""
SUITE_SEEDS, MOST_MISALLOCATED = range(300, 303), 0.10
COVERAGE_TRIALS = 50
EPSILONS, DRAWS, JUDGED_DRAWS, MOST_MOVED = (1, 3, 8), 5, 2, 0.08


def refit() -> bool:
    """Compare every coalition's score with that of scikit-learn's Ridge on its members' rows."""
    largest = 0.0
    for table, task in ((heart(), None), (by_column("wine", "colour", 2, 1), "regression")):
        settings, parts = SummarySettings(target="y", task=task), []
        sites = {
            str(name): read_site(own.drop(columns="site"), settings, None)
            for name, own in table.groupby("site")
        }
        clients = flce.load_summaries(
            {n: exact_summary(rows, BARE) for n, rows in sites.items()}, as_is="all"
        )
        for name, (rows, blocks) in ((name, in_blocks(rows)) for name, rows in sites.items()):
            parts.append(
                pd.DataFrame({c.name: _cells(c) for c in rows.columns}).assign(site=name, block=blocks)
            )
        pooled = pd.concat(parts, ignore_index=True)
        features, y = _encoded(pooled.drop(columns=["y", "site", "block"])), pooled.y
        y = y if task else (y == clients.schema.classes[1]).astype(float)
        for members, utility in (
            estimate(clients, method="shapley").utilities()[["members", "utility"]].to_numpy()
        ):
            scores = []
            for block in range(BLOCKS if members else 0):
                trained, tested = pooled.site.isin(members) & (pooled.block != block), pooled.block == block
                errors = (
                    Ridge(alpha=1).fit(features[trained], y[trained]).predict(features[tested]) - y[tested]
                )
                scores.append(1 - (errors**2).mean() / y[tested].var(ddof=0) if task else -(errors**2).mean())
            largest = max(largest, abs(np.mean(scores) - utility) if members else 0)
    print(f"The largest gap to a plain refit, on heart by hospital and wine by colour, is {largest:.1e}.")
    return largest < 1e-9


def _cells(column: SiteColumn) -> np.ndarray:
    return np.array(column.labels)[column.values] if column.kind == "labels" else column.values


def _encoded(table: pd.DataFrame) -> pd.DataFrame:
    numbers = table.select_dtypes("number")
    scores = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    labels = [pd.get_dummies(table[name], prefix=name) for name in table.columns.difference(numbers.columns)]
    return pd.concat([scores, numbers.isna().add_suffix(" missing"), *labels], axis=1).astype(float)


def speed() -> bool:
    """Time the whole command on made-up sites with 300 to 1,500 rows of 12 numbers."""
    rng, seconds = np.random.default_rng(1), dict[str, list[tuple[float, float]]]()
    with TemporaryDirectory() as folder:
        weights, files = rng.normal(size=12), [Path(folder, f"site{number}.json") for number in range(1_000)]
        for path in files:
            features = rng.normal(0.3 * rng.normal(size=12), size=(rng.integers(300, 1_500), 12)).round(2)
            y = SiteColumn("y", "labels", 1 * (rng.normal(features @ weights, 3) > 0), ("no", "yes"))
            columns = [SiteColumn(f"x{place}", "number", values) for place, values in enumerate(features.T)]
            path.write_text(exact_summary(RowsToSum([*columns, y], None), BARE).as_text())
        command = ["-m", "flce.pipelines", "estimate", "--no-tracking", "--no-cache", "--pot", "100000"]
        commands = {
            "import pandas, scipy.linalg": ["-c", "import pandas, scipy.linalg"],
            **{f"{n:,} sites": [*command, *(f"--summary={path}" for path in files[:n])] for n in (20, 1_000)},
        }
        for name in [*list(commands)[:2] * 5, "1,000 sites"]:
            started, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run([sys.executable, *commands[name]], check=True, capture_output=True)
            used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
            seconds.setdefault(name, []).append((time.perf_counter() - started, used))
    medians = pd.DataFrame({name: np.median(own, axis=0) for name, own in seconds.items()}, ["wall", "CPU"]).T
    print(f"Seconds:\n{medians.round(2)}")
    imports, twenty, thousand = medians.wall
    return bool(twenty <= 2 * imports + 1 and thousand <= 60)


def suite() -> bool:
    """Compare with the MLP: as the suite scores it, and on the sites' own rows by the summaries' score."""
    found = []
    for name in SUITE_TABLES:
        data = name.partition("+")[0]
        split = {"weighting": "rows"} if data == "heart" else {"clients": 1}
        columns = [c for c in flce.load_dataset(data, max_rows=MOST_ROWS, **split).columns if c.width]
        for seed in SUITE_SEEDS:
            federation, _ = plant(name, seed)
            on_own_rows = with_hold_out(replace(federation, test=None), seed, weighting="rows", folds=BLOCKS)
            usual, same = ("accuracy", "brier") if federation.classes else ("r2", "r2")
            references = {
                "suite": [estimate(federation, utility=usual, seed=seed + SEED_GAP * k) for k in (1, 2, 3)],
                "own rows": [estimate(on_own_rows, utility=same, seed=seed + SEED_GAP)],
            }
            values = {"by rows": federation.sizes.astype(float)}
            for way, fewest in (("protected", USUAL), ("bare", BARE)):
                summaries = {}
                for client, rows in federation.clients.items():
                    with suppress(flce.InputError):  # A site that is too small gets nothing.
                        summaries[client] = exact_summary(_decoded(rows, columns, federation.classes), fewest)
                own = estimate(flce.load_summaries(summaries, as_is="all"), method="shapley").contributions
                values[way] = np.array([own.get(client, 0.0) for client in federation.names])
            for against, runs in references.items():
                reference = np.mean(
                    [[run.contributions[c] for c in federation.names] for run in runs], axis=0
                )
                found += [
                    (name, against, way, float(misallocated(v, reference))) for way, v in values.items()
                ]
    table = pd.DataFrame(found, columns=["federation", "against", "way", "misallocated"])
    means = table.pivot_table("misallocated", "federation", ["against", "way"], sort=False)
    means.loc["all"] = means.mean()
    print(f"Per cent misallocated:\n{(100 * means).round(1).to_string()}")
    return bool(means.loc["all", ("suite", "protected")] <= MOST_MISALLOCATED)


def _decoded(rows: Samples, columns: list[Column], classes: tuple[str, ...]) -> RowsToSum:
    """Undo the encoding, but for the scale of the numbers."""
    parts, decoded = np.split(rows.features.astype(float), np.cumsum([c.width for c in columns]), axis=1), []
    for column, part in zip(columns, parts, strict=False):
        if column.kind == "number":
            decoded.append(
                SiteColumn(column.name, "number", np.where(part[:, 1:].any(axis=1), np.nan, part[:, 0]))
            )
        else:
            codes = np.where(part.any(axis=1), part.argmax(axis=1), column.width)
            decoded.append(SiteColumn(column.name, "labels", codes, (*map(str, range(column.width)), "")))
    if classes:
        return RowsToSum([*decoded, SiteColumn("y", "labels", rows.targets, classes)], None)
    return RowsToSum([*decoded, SiteColumn("y", "number", rows.targets.astype(float))], None)


def noise() -> bool:
    """Measure how much of the pot moves from what the bare sums give, and whether the intervals count it."""
    found = []
    for name, table in _federations():
        plan = _plan_of(table)
        sites = {
            str(n): read_site(own.drop(columns="site"), SummarySettings(), plan)
            for n, own in table.groupby("site")
        }
        bare, sizes = (
            _shares({n: exact_summary(rows, BARE) for n, rows in sites.items()}),
            table.site.value_counts(),
        )
        row = {"federation": name, "rows": f"{sizes.min():,} to {sizes.max():,}"}
        row["by rows"] = 100 * misallocated(sizes[[*sites]].to_numpy(float), bare)
        row["protected"] = 100 * misallocated(
            _shares({n: exact_summary(r, USUAL) for n, r in sites.items()}), bare
        )
        for epsilon in EPSILONS:
            rngs = [np.random.default_rng([100, epsilon, draw]) for draw in range(DRAWS)]
            draws = [
                {n: noisy_summary(r, Mechanism(epsilon, rng), rng) for n, r in sites.items()} for rng in rngs
            ]
            moved = [100 * misallocated(_shares(files), bare) for files in draws]
            row |= {f"ε={epsilon}": np.mean(moved), f"worst {epsilon}": max(moved)}
            judged = [_judged(files, bare) for files in draws[: JUDGED_DRAWS * (sizes.max() == 2_000)]]
            if judged:
                row[f"held {epsilon}"], row[f"fit {epsilon}"] = 100 * np.mean(judged, axis=0)
        found.append(row)
    results = pd.DataFrame(found).set_index(["federation", "rows"])
    results.loc[("all", ""), :] = results.mean()
    print("Per cent of the pot moved, of intervals that held the bare share, and of results fit to pay by:")
    print(results.round(1).to_string())
    return bool(results["ε=3"].max() <= 100 * MOST_MOVED)


def _federations() -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each with 2,000 rows a site, and a natural one also with all its rows."""
    natural = {
        "Adult by occupation": by_column("adult", "occupation", 5, 1),
        "Adult by employer": by_column("adult", "workclass", 3, 1),
        "Bank by month": by_column("bank", "month", 5, 1, ("duration",)),
        "Bank by education": by_column("bank", "education", 3, 1, ("duration",)),
        "Dota2 by region": by_column("dota2", "cluster", 4, 1),
    }
    for name, table in natural.items():
        yield name, table.sample(frac=1, random_state=1).groupby("site").head(2_000)
        yield name, table
    for dataset, n_sites in (("bank", 5), ("creditcard", 3)):
        table = as_cells(dataset).sample(2_000 * n_sites, random_state=1)
        yield f"{dataset}, split evenly", table.assign(site=(np.arange(len(table)) % n_sites).astype(str))


def _plan_of(table: pd.DataFrame) -> ColumnPlan:
    """The whole data set's labels and extremes stand in for what a consortium knows beforehand."""
    columns = {
        name: {"min": cells.min(), "max": cells.max()}
        if cells.dtype.kind == "f"
        else {"labels": sorted({*cells} - {""})}
        for name, cells in table.drop(columns="site").items()
        if cells.nunique() > 1
    }
    return ColumnPlan.model_validate({"target": "y", "columns": columns})


def _shares(summaries: Mapping[str, SiteSummary]) -> np.ndarray:
    """Return the Shapley shares of a valuation, without the work for its intervals."""
    joint = flce.load_summaries(summaries, as_is="all").joint
    folds = [joint.fold(np.full(len(summaries), block)) for block in range(BLOCKS)]
    values = np.mean([_values(fold, fold.test.sum(axis=0)) for fold in folds], axis=0)
    return pot_shares(values[[joint.names.index(name) for name in summaries]])


def _values(fold: FoldSums, test: np.ndarray) -> np.ndarray:
    """Return the Shapley values of a fold's models, by their mean squared error on the sums `test`."""
    constant = replace(fold, test=test[None]).best_constant()
    models = np.concatenate([constant, fold.coefficients(all_coalitions(len(fold.test))[1:], 1.0)])
    return shapley_of_table(-squared_errors(models, test[None])[:, 0] / test[0, 0])


def _judged(summaries: Mapping[str, SiteSummary], bare: np.ndarray) -> tuple[float, bool]:
    """Return the part of the intervals that hold the bare shares, and whether they are fit to pay by."""
    found = estimate(flce.load_summaries(summaries, as_is="all"), method="shapley").uncertainty
    assert found is not None
    low, high = np.array([found["shares"][name] for name in summaries]).T
    is_unfit = (found["gain"] or [0])[0] <= 0 or too_rough(found["shares"].values())
    return float(np.mean((low <= bare) & (bare <= high))), not is_unfit


def coverage() -> bool:
    """Count how often an interval holds what the same models would get on endless fresh rows."""
    rng, held = np.random.default_rng(2), {}
    for sizes in ((300, 600), (150, 300, 600, 1_200), (6_000, 300, 300), (300,) * 7):
        held[sizes] = 0.0
        for _ in range(COVERAGE_TRIALS):
            shifts, slopes = 0.4 * rng.normal(size=(2, len(sizes), 6))
            sites, fresh = {}, []
            for site, (size, shift, slope) in enumerate(zip(sizes, shifts, slopes, strict=True)):
                features = rng.normal(shift, size=(size, 6))
                y = SiteColumn("y", "number", rng.normal(features @ (1 + slope), 3))
                columns = [
                    SiteColumn(f"x{place}", "number", values) for place, values in enumerate(features.T)
                ]
                sites[str(site)] = exact_summary(RowsToSum([*columns, y], None), BARE)
                mixing = np.diag([1.0] * 7 + [3.0])  # From 1 and standard normal numbers to a row.
                mixing[1:7, 0], mixing[7, 0], mixing[7, 1:7] = shift, shift @ (1 + slope), 1 + slope
                fresh.append(size * mixing @ mixing.T)
            clients = flce.load_summaries(sites, as_is="all")
            joint, encoding = clients.joint, clients.joint.encoding
            means, scales = np.array(
                [
                    [0, 1],
                    *([*dict(f).values()] for f in encoding.features),
                    [encoding.target_mean, encoding.target_scale],
                ]
            ).T
            encode = (np.eye(8) - np.outer(means, np.eye(8)[0])) / scales[:, None]
            endless = encode @ np.sum(fresh, axis=0) @ encode.T
            truth = np.mean(
                [_values(joint.fold(np.full(len(sizes), b)), endless) for b in range(BLOCKS)], axis=0
            )
            truth /= endless[-1, -1] / endless[0, 0] - (endless[0, -1] / endless[0, 0]) ** 2
            intervals = flce.estimate(clients, repeats=4).intervals or {}
            low, high = np.array([intervals[name] for name in joint.names]).T
            held[sizes] += 100 * np.mean((low <= truth) & (truth <= high)) / COVERAGE_TRIALS
        print(f"Sites of {sizes} rows: {held[sizes]:.0f}% of the intervals held the truth.")
    return min(held.values()) >= 90


PARTS = {part.__name__: part for part in (refit, speed, suite, noise, coverage)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. Default: all.")
    logging.disable(logging.WARNING)
    missed = [name for name in parser.parse_args().parts or PARTS if not PARTS[name]()]
    sys.exit(f"Missed: {', '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
