"""Telling from each checkpoint's path which round and which client it belongs to."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from flce.core.errors import InputError
from flce.extensions.checkpoints.files import SUFFIXES
from flce.extensions.checkpoints.settings import CheckpointSettings
from flce.recording.arrays import list_names
from flce.training.strategies import STRATEGIES

log = logging.getLogger("flce")

ModelFiles = list[Path]
"""The files of one model: usually one, but `model-00001-of-00002.safetensors` has a second."""
PathLabels = dict[str, tuple[int, str | None]]
"""By path: the round, and the client or None for the global model."""

SHARD = re.compile(r"-(\d+)-of-(\d+)(?=\.\w+$)")
NOT_MODELS = re.compile(r"(optimizer|scheduler|scaler|rng_state|training_args)[\w.]*$")
"""Files that trainers save beside a model."""
ROUND_WORDS = ("rounds?|rnd", "r", "epoch|iteration|iter", "checkpoint|ckpt|step", "version")
"""What may stand before a round's number, from the surest to the least sure."""
CLIENT_WORD = re.compile(r"(client|site|node|party|hospital|worker|user)[ _=-]?$", re.I)
GLOBAL_WORDS = {"global", "server", "aggregate", "aggregated", "agg", "average", "averaged", "avg"}
INITIAL_WORDS = {"initial", "init", "start"}
FILLERS = {
    *("model", "models", "weights", "checkpoint", "checkpoints", "ckpt", "local", "clients", "rounds"),
    *("state", "dict", "params", "parameters", "pytorch", "adapter", "last", "update", "updates"),
}
"""Words that are no part of a client's name."""
USE_PATTERN = "Say how the files are named with --pattern, as in 'round_{round}/{client}.pt'."


@dataclass
class SavedRun:
    clients: dict[int, dict[str, ModelFiles]] = field(default_factory=dict)
    """By round, in ascending order, and then by name."""
    global_models: dict[int, ModelFiles] = field(default_factory=dict)
    """By the number in the path."""
    initial: ModelFiles | None = None


def find_checkpoints(settings: CheckpointSettings) -> SavedRun:
    """Sort a folder's checkpoints, without opening any."""
    folder = settings.folder.expanduser()
    files = _model_files(folder)
    run = SavedRun()
    if settings.initial is not None:
        initial = settings.initial.expanduser()
        run.initial = [initial]
        for path in [path for path in files if initial.resolve() in map(Path.resolve, files[path])]:
            run.initial = files.pop(path)
    labels = _match(files, settings.global_pattern, "--global-pattern") if settings.global_pattern else {}
    rest = [path for path in files if path not in labels]
    if settings.pattern is None:
        labels |= _infer(rest, find_global=not labels)
    else:
        labels |= _match(rest, settings.pattern, "--pattern", find_global=not labels)
    if all(client is not None for _, client in labels.values()):
        # Where no other file is the server's, one that is named for a strategy is, as in fedavg.pt.
        labels |= {path: (n, None) for path, (n, name) in labels.items() if str(name).lower() in STRATEGIES}
    _sort_into(run, labels, files)

    unused = [path for path in files if path not in labels]
    initials = [path for path in unused if INITIAL_WORDS & _words(_stem(path))]
    if run.initial is None and len(initials) == 1:
        run.initial = files[initials[0]]
        unused.remove(initials[0])
    names = {name for clients in run.clients.values() for name in clients}
    if len(names) < 2:
        raise InputError(
            f"Found {'only the client ' + repr(*names) if names else 'no client'} among "
            f"{list_names(list(files))}, and it takes two. {USE_PATTERN}"
        )
    once_each = len(names) == sum(map(len, run.clients.values())) and len(run.clients) > 2
    if once_each and settings.pattern is None:
        raise InputError(
            f"No client's name comes up in two rounds: {list_names(sorted(names))}. {USE_PATTERN} "
            "Write * for a part that changes, such as a score."
        )
    if unused:
        log.warning(
            "These files are left out, as no client's or global model of a round: %s.", list_names(unused)
        )
    return run


def _model_files(folder: Path) -> dict[str, ModelFiles]:
    """Return each saved model by its path within the folder. Hidden files and folders are skipped."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the checkpoints.")
    files: dict[str, ModelFiles] = defaultdict(list)
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith(".") and not NOT_MODELS.match(name):
                path = Path(parent, name)
                files[SHARD.sub("", path.relative_to(folder).as_posix())].append(path)
    if not files:
        raise InputError(f"{folder} holds no checkpoints. Save models as one of {', '.join(SUFFIXES)}.")
    for shards in files.values():
        if (shard := SHARD.search(shards[0].name)) and int(shard[2]) != len(shards):
            raise InputError(
                f"{shards[0]} is one of {int(shard[2])} parts, of which some are missing. Copy all."
            )
    return dict(files)


def _sort_into(run: SavedRun, labels: PathLabels, files: dict[str, ModelFiles]) -> None:
    seen: dict[tuple[int, str | None], str] = {}
    for path, (number, client) in sorted(labels.items(), key=lambda item: item[1][0]):
        if (other := seen.setdefault((number, client), path)) != path:
            owner = "the global model" if client is None else f"the model of {client!r}"
            raise InputError(f"{other} and {path} both seem to be {owner} in round {number}. {USE_PATTERN}")
        if client is None:
            run.global_models[number] = files[path]
        else:
            run.clients.setdefault(number, {})[client] = files[path]


def _match(paths: Collection[str], pattern: str, option: str, find_global: bool = False) -> PathLabels:
    """Label the paths that fit a pattern, in which * stands for any text within one name."""
    needed = ["{client}", "{round}"] if option == "--pattern" else ["{round}"]
    if sorted(set(re.findall(r"\{.*?\}", pattern))) != needed:
        raise InputError(f"{option} {pattern!r} must hold {' and '.join(needed)}, and no other braces.")
    expression = re.escape(pattern.removeprefix("./")).replace(r"\*", "[^/]*?")
    for name, text in (("round", r"\d+"), ("client", "[^/]+?")):
        before, found, after = expression.partition(rf"\{{{name}\}}")
        if found:
            expression = f"{before}(?P<{name}>{text}){after.replace(found, f'(?P={name})')}"
    labels: PathLabels = {}
    for path in paths:
        if match := re.fullmatch(expression, path) or re.fullmatch(expression, _stem(path)):
            client = match.groupdict().get("client")
            if client is not None:
                client = _stem(client)
                if find_global and _words(client) & GLOBAL_WORDS and _words(client) <= GLOBAL_WORDS | FILLERS:
                    client = None
            labels[path] = int(match["round"]), client
    if not labels:
        raise InputError(f"{option} {pattern!r} fits no file. Write it to fit {list_names(list(paths))}.")
    return labels


def _infer(paths: Iterable[str], find_global: bool) -> PathLabels:
    """Take the round's number out of each path. What then differs between the paths names the client."""
    split = {path: found for path in paths if (found := _take_round(path))}
    everywhere = set.intersection(*(_words(rest) for _, rest in split.values())) if split else set()
    labels: PathLabels = {}
    names: dict[str, list[str]] = {}
    for path, (number, rest) in split.items():
        own = _words(rest) - everywhere - FILLERS
        parts = [name for part in rest.split("/") if (name := _without_fillers(part))]
        if not find_global or (parts and not own & GLOBAL_WORDS):
            names[path] = parts
        elif own <= GLOBAL_WORDS or any(_words(part) <= GLOBAL_WORDS for part in parts):
            labels[path] = number, None
        else:
            raise InputError(
                f"Cannot tell whether {path} is a client's model or the global one. {USE_PATTERN} "
                "Name global models with --global-pattern."
            )
    # A folder or a file name that all clients have is no part of their names.
    common = set.intersection(*map(set, names.values())) if names else set()
    for path, parts in names.items():
        labels[path] = split[path][0], "/".join([part for part in parts if part not in common] or parts)
    return labels


def _take_round(path: str) -> tuple[int, str] | None:
    """Return a path's round, and the path without it, its suffix and its counts of epochs and steps."""
    stem = _stem(path)
    counters = [re.compile(rf"(?<![a-z])(?:{words})[ _=-]?(\d+)(?![a-z\d])", re.I) for words in ROUND_WORDS]
    if counter := next((counter for counter in counters if counter.search(stem)), None):
        numbers, rest = [int(number) for number in counter.findall(stem)], stem
        for each in (counter, *counters[2:]):
            rest = each.sub("", rest)
    else:
        bare = re.finditer(r"(?<![a-z\d])\d+(?![a-z\d])", stem, re.I)
        found = [number for number in bare if not CLIENT_WORD.search(stem[: number.start()])]
        if not found:
            return None
        numbers = [int(number[0]) for number in found]
        rest = stem[: found[-1].start()] + stem[found[-1].end() :]
    if len(set(numbers)) > 1:
        raise InputError(f"Cannot tell which number in {path} is the round. {USE_PATTERN}")
    return numbers[0], rest


def _without_fillers(part: str) -> str:
    """Strip separators, and words such as "model", from both ends of a file's or folder's name."""
    filler = rf"(?:[\s_.=-]|(?<![^\W_])(?:{'|'.join(FILLERS)})(?![^\W_]))+"
    return re.sub(f"^{filler}|{filler}$", "", part, flags=re.I)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))


def _stem(path: str) -> str:
    return next((path[: -len(suffix)] for suffix in SUFFIXES if path.lower().endswith(suffix)), path)
