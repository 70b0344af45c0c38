"""From the clients' descriptions to the encoding that pooling their rows would give."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.data.columns import inference as rules
from flce.data.columns.inference import NumberPattern, Variable
from flce.data.columns.task_guess import are_amounts, warn_of_guessed_task
from flce.data.encode.features import checked_width, embedded_column, fit_labels, fit_number
from flce.data.encode.fit import constant_target, target_column
from flce.data.encoding import Encoding, FeatureEncoding
from flce.data.name_order import label_key
from flce.data.read.headers import header_key
from flce.data.schema import Column
from flce.data.settings import TableSettings
from flce.data.sites.description import ColumnSummary, Description, NumberSummary
from flce.data.tables.parse import check_all_have, column_roles, in_feature_order, no_feature

Summaries = Mapping[str, ColumnSummary]
"""One column at each client that has it, by what messages call the client."""
Merged = tuple[Column, FeatureEncoding | None]

NO_LABEL_NAMED = "no client names a label of it (IDs, dates, free text and rare labels are never named)"

log = logging.getLogger("flce")


def merge_descriptions(descriptions: Mapping[str, Description], settings: TableSettings) -> Encoding:
    """Return the clients' common encoding. It does not depend on their order."""
    if settings.target is None or not descriptions:
        raise InputError("An encoding needs at least one client, and a column to predict (--target).")
    clients = {f"client {name!r}": descriptions[name] for name in sorted(descriptions)}
    target = _merge_target(settings.target, clients, settings)
    if settings.time:
        rules.check_events(settings.target, target.get("classes", ()), settings.positive)
    merged = _merge_features(clients, settings)
    used = [column for column, feature in merged if feature]
    left_out = [column for column, feature in merged if not feature]
    if not used:
        raise no_feature(settings.target, {column.name: column.detail for column in left_out})
    for column in left_out:
        if column.detail != rules.ASKED:
            log.warning("Column %r is left out: %s.", column.name, column.detail)
    unlabelled = sum(client.n_unlabelled_rows for client in clients.values())
    first = target_column(settings.target, target["task"], target.get("classes", ()), unlabelled)
    features = tuple(feature for _, feature in merged if feature)
    return Encoding(
        **target,
        time=settings.time,
        width=checked_width(used),
        columns=(first, *used, *left_out),
        features=features,
    )


@dataclass(frozen=True, eq=False)
class _Labels:
    """The labels that clients name in one column, in the order that pooling gives them."""

    levels: tuple[str, ...]
    are_codes: bool
    trained: np.ndarray
    """The training rows of each level, and last of missing. A client that shares no counts adds one."""
    filled: int
    unnamed: int
    fewest: int
    """The pooled column has at least this many labels, and at most the named and unnamed ones together."""

    @property
    def most(self) -> int:
        return len(self.levels) + self.unnamed


def _merge_labels(summaries: Summaries) -> _Labels:
    are_codes = all(summary.codes for summary in summaries.values())
    parts = []
    for where, summary in summaries.items():
        if (part := summary.codes if are_codes else summary.words) is None:
            raise _other_settings(where, summary.name)
        parts.append(part)
    spellings, rows = Counter[str](), Counter[str]()
    for label in (label for part in parts for label in part.labels):
        spellings.update(label.spellings or {label.text: 1})
        rows[label_key(label.text)] += label.rows or label.in_training
    shown = rules.commonest_spellings(spellings)
    missing, filled = sum(part.missing for part in parts), sum(part.filled for part in parts)
    if "-" in shown and "+" not in shown:
        missing, filled = missing + rows["-"], filled - spellings[shown.pop("-")]
    keys = sorted(shown, key=float) if are_codes else sorted(shown)
    fewest = max(
        len(keys), *(part.unnamed + sum(label_key(x.text) in shown for x in part.labels) for part in parts)
    )
    trained = np.array([*(rows[key] for key in keys), missing])
    unnamed = sum(part.unnamed for part in parts)
    return _Labels(tuple(shown[key] for key in keys), are_codes, trained, filled, unnamed, fewest)


def merge_moments(numbers: Iterable[NumberSummary]) -> tuple[float, float] | None:
    """Return the pooled mean and deviation (Chan et al., 1979), or None if no client tells its own."""
    parts = [summary.moments for summary in numbers if summary.moments]
    if not parts:
        return None
    count = sum(part.count for part in parts)
    means = {part.mean for part in parts}  # Rounding must not give a constant a deviation.
    mean = means.pop() if len(means) == 1 else math.fsum(part.count * part.mean for part in parts) / count
    squares = math.fsum(part.squares + part.count * (part.mean - mean) ** 2 for part in parts)
    return mean, math.sqrt(squares / count)


def _numbers(summaries: Summaries, name: str, remedy: str) -> dict[str, NumberSummary]:
    """Return each client's summary of a column that holds numbers at some, and so must at all."""
    numbers = {where: summary.numbers for where, summary in summaries.items() if summary.numbers}
    for where in (where for where in summaries if where not in numbers):
        holders = [holder for holder, summary in numbers.items() if summary.pattern.filled]
        if not holders:
            raise _other_settings(where, name)
        raise InputError(f"Column {name!r} holds numbers at {holders[0]} but words at {where}. {remedy}")
    return numbers


def _other_settings(where: str, name: str) -> InputError:
    return InputError(
        f"The description of column {name!r} from {where} does not fit the settings. Ask for it again."
    )


def _holds_numbers(summary: ColumnSummary) -> bool:
    return summary.numbers is not None and summary.numbers.pattern.filled > 0


def _merge_target(name: str, clients: Mapping[str, Description], settings: TableSettings) -> dict[str, Any]:
    """Return the fields of `Encoding` that concern the target."""
    summaries, task = {where: client.target for where, client in clients.items()}, settings.task
    if task == "regression" or (task is None and any(map(_holds_numbers, summaries.values()))):
        numbers = _numbers(
            summaries, name, "Write it alike, name a code with --missing, or pass --task multiclass."
        )
        if task == "regression" or _are_amounts(name, summaries, numbers):
            rules.check_no_positive(name, settings.positive)
            mean, scale = _target_moments(name, numbers)
            return {"task": "regression", "target_mean": mean, "target_scale": scale}
    labels = _merge_labels(summaries)
    if len(labels.levels) < 2 and labels.unnamed:
        holder = next(where for where, each in summaries.items() if each.words and each.words.unnamed)
        raise InputError(
            f"The clients name fewer than two classes of the target {name!r}: those of {holder} are too rare "
            "to name, or look like IDs, dates or free text. Check --target, or have the client lower its "
            "minimum of rows for a label."
        )
    rows = sum(client.n_rows + client.n_test_rows + client.n_unlabelled_rows for client in clients.values())
    classes, settled = rules.settle_classes(name, labels.levels, rows, task, settings.positive)
    if np.count_nonzero(labels.trained[:-1]) < 2:
        raise constant_target(name)
    if task is None and labels.are_codes:
        values, counts = np.array(labels.levels, float), labels.trained[:-1]
        warn_of_guessed_task(f"The target {name!r}", values, counts, settled, "--task {task}")
    return {"task": settled, "classes": classes, "classes_are_codes": labels.are_codes}


def _are_amounts(name: str, summaries: Summaries, numbers: Mapping[str, NumberSummary]) -> bool:
    if any(summary.words is None for summary in summaries.values()):
        return True  # One client's values alone are too many for classes.
    labels, whole = _merge_labels(summaries), all(summary.pattern.whole for summary in numbers.values())
    answer = are_amounts(labels.fewest, whole, None)
    if answer != are_amounts(labels.most, whole, None):
        raise InputError(
            f"The clients name too few values of the target {name!r} to tell classes from amounts. Pass "
            "--task regression or --task multiclass."
        )
    return answer


def _target_moments(name: str, numbers: Mapping[str, NumberSummary]) -> tuple[float, float]:
    silent = ", ".join(where for where, summary in numbers.items() if summary.moments is None)
    cause = f"The mean of the target {name!r} would tell label counts or rows that {silent} withholds"
    remedy = "Pass --task regression if you have not, or have the counts shared."
    if (found := merge_moments(numbers.values())) is None or (silent and not found[1]):
        raise InputError(f"{cause}. {remedy}")
    if not found[1]:
        raise constant_target(name)
    if silent:
        log.warning("%s, so the other clients' rows set its scale. %s", cause, remedy)
    return found


def _merge_features(clients: Mapping[str, Description], settings: TableSettings) -> list[Merged]:
    columns: dict[str, dict[str, ColumnSummary]] = {}
    for where, client in clients.items():
        for summary in client.columns:
            columns.setdefault(header_key(summary.name), {})[where] = summary
    spelled = {key: min(summary.name for summary in summaries.values()) for key, summaries in columns.items()}
    # A column that no client describes may be private. It is mistyped only if every client says it has none.
    absent = set.intersection(*(set(client.absent) for client in clients.values()))
    named = [settings.target, settings.client_column]
    named += [*settings.ignore, *settings.categorical, *settings.numeric]
    known = {header_key(name): name for name in named if name and name not in absent}
    roles = column_roles(settings, known | spelled)
    merged = []
    for key in in_feature_order(columns):
        if roles.get(key) in ("text", "image"):
            column, feature = _embedded(spelled[key], columns[key], str(settings.encoder))
        else:
            column, feature = _merge_feature(spelled[key], columns[key], roles.get(key), clients)
        if feature:
            check_all_have(column.name, list(clients), list(columns[key]))
        merged.append((column, feature))
    return merged


def _left_out(name: str, reason: str) -> Merged:
    return Column(name, "ignored", detail=reason), None


def _embedded(name: str, summaries: Summaries, encoder: str) -> Merged:
    (first, feature), *others = ((where, summary.embedded) for where, summary in summaries.items())
    if feature is None:
        raise _other_settings(first, name)
    for where in (where for where, other in others if other != feature):
        raise InputError(
            f"The copies of the encoder {encoder} differ between {first} and {where}. Have them download it "
            "again, or hand both the same folder."
        )
    return embedded_column(name, feature, encoder), feature


def _merge_feature(
    name: str, summaries: Summaries, role: str | None, clients: Mapping[str, Description]
) -> Merged:
    if role == "ignored":
        return _left_out(name, rules.ASKED)
    if role == "category":
        return _category(name, _merge_labels(summaries), keeps_all_levels=True)
    filled = [summary for summary in summaries.values() if _holds_numbers(summary) or not summary.numbers]
    if not filled:
        return _left_out(name, rules.EMPTY)
    if any(summary.looks_like == "dates" for summary in filled):
        return _left_out(name, rules.DATES)
    if any(map(_holds_numbers, filled)):
        if all(summary.looks_like for summary in filled):
            return _left_out(name, rules.ID_NUMBERS)
        return _number(name, summaries, role, clients)
    labels = _merge_labels(summaries)
    rules.check_no_units(name, labels.levels)
    # If the unnamed labels leave it open, a client's own finding decides.
    is_suspect = any(summary.looks_like for summary in filled)
    if rules.is_free_text(labels.most if is_suspect else labels.fewest, labels.filled):
        return _left_out(name, rules.FREE_TEXT)
    return _category(name, labels, keeps_all_levels=False)


def _number(name: str, summaries: Summaries, role: str | None, clients: Mapping[str, Description]) -> Merged:
    numbers = _numbers(summaries, name, "Write it alike, or pass it to --categorical or --ignore.")
    if role is None and NumberPattern.joined([part.pattern for part in numbers.values()]).is_identifier(name):
        return _left_out(name, rules.ID_NUMBERS)
    for where in (where for where, summary in summaries.items() if summary.looks_like):
        raise InputError(
            f"Column {name!r} looks like an ID at {where} only. Pass it to --numeric or --ignore."
        )
    silent = [w for w, part in numbers.items() if part.moments is None and part.missing < clients[w].n_rows]
    found = merge_moments(numbers.values())
    if found is None and silent:
        return _left_out(name, "no client has enough varied numbers in it to tell their mean")
    mean, deviation = found or (0.0, 0.0)
    column, feature = fit_number(name, mean, deviation or 1.0, sum(part.missing for part in numbers.values()))
    if silent:
        column = replace(column, detail=f"{column.detail}, without the rows of {', '.join(silent)}")
    return column, feature


def _category(name: str, labels: _Labels, keeps_all_levels: bool) -> Merged:
    if labels.unnamed and not labels.trained[:-1].any():
        return _left_out(name, NO_LABEL_NAMED)
    variable = Variable(name, "category", np.empty(0), labels.levels, "", keeps_all_levels, labels.are_codes)
    # A named label that no training row has is in some held-out row.
    column, feature = fit_labels(variable, labels.trained, np.append(labels.trained[:-1] == 0, False))
    if labels.unnamed:
        column = replace(column, detail=f"{column.detail}; labels that no client names become all zeros")
    return column, feature
