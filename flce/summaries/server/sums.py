"""All sites' summaries together: checked against each other, and in the terms of one encoding."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.data.checked import first_problem
from flce.data.read.headers import header_key
from flce.data.settings import TableSettings
from flce.data.sites.checks import compare_sites
from flce.data.sites.description import Description
from flce.data.sites.merge import merge_descriptions
from flce.summaries.file.summary import BLOCKS, SiteSummary
from flce.summaries.server.denoising import denoise
from flce.summaries.server.describing import describe_summary
from flce.summaries.server.ridge import FoldSums, ridge
from flce.summaries.server.terms import to_shared_terms

NOISE_DRAWS = 16
MOST_NOISE = 0.03
"""A site's figures are clear if the noise in its count of rows is at most this part of the count."""
MEAN_SQUARED_WEIGHT = 0.01
"""A sum of two features enters a model's equations times a weight, so its noise counts for this much."""
REMEDY = (
    "\nHave the site summarize its table again with --recode or --missing. If the sites truly differ, add "
    "--as-is with the column's name."
)


class JointSums:
    """The sites are in the order of their digests, so that neither names nor the order given matter."""

    def __init__(self, summaries: Mapping[str, SiteSummary], settings: TableSettings) -> None:
        self.summaries = dict(sorted(summaries.items(), key=lambda item: (item[1].digest, item[0])))
        self.names, settings = tuple(self.summaries), _agreed(summaries, settings)
        self.descriptions = {name: _described(name, summary) for name, summary in summaries.items()}
        self.encoding = merge_descriptions(self.descriptions, settings)
        compared = {name: own for name, own in self.descriptions.items() if is_clear(summaries[name])}
        compare_sites(compared, self.encoding, settings, remedy=REMEDY)
        self._own = list(self.summaries.values())
        self._maps = [to_shared_terms(summary, self.encoding) for summary in self._own]
        self.n_outputs = self.encoding.model_schema.n_outputs
        self.digest = digest(
            [own.digest for own in self._own], [c.name for c, _ in self.encoding.used], self.encoding.classes
        )
        self.epsilons = {name: own.noise.epsilon for name, own in summaries.items() if own.noise}
        self.sums = self._shared(denoise(self._own, [summary.sums for summary in self._own]))
        """(sites, blocks, terms, terms)."""
        self._noise = (BLOCKS - 1) * self._noise_in_equations()

    def coefficients(self, coalitions: np.ndarray, penalty: float) -> np.ndarray:
        """Return the models that `ridge` gives for all the rows of coalitions (coalitions, sites)."""
        members, noise = coalitions.astype(float), self._noise * BLOCKS / (BLOCKS - 1)
        return ridge(np.tensordot(members, self.sums.sum(axis=1), 1), members @ noise, penalty)

    def fold(self, tested: np.ndarray) -> FoldSums:
        """Return the sums of the fold that tests this block of each site."""
        return self._fold(self.sums, tested, self._noise)

    def noisier_folds(self, tested: np.ndarray) -> list[FoldSums]:
        """Return the same fold with as much noise again, several times over. Without noise there are none."""
        return [self._fold(sums, tested, 2 * self._noise) for sums in self._noisier]

    @property
    def are_encoded_rows(self) -> bool:
        """Whether the encoding alone gives the features, with no random ones and no shortened vectors."""
        return all(term.kind != "vector" for term in self._own[0].terms)

    def _noise_in_equations(self) -> np.ndarray:
        """Return (sites, features), for one block. The intercept takes up the constant's noise."""
        outputs, total = slice(-self.n_outputs, None), self.sums.sum(axis=(0, 1))
        moments = total / total[0, 0]
        of_target = np.sum(moments.diagonal()[outputs] - moments[0, outputs] ** 2).clip(min=1e-3)
        weights = np.full(len(total) - 1, MEAN_SQUARED_WEIGHT)
        weights[outputs] = 1 / of_target
        squares = (each[1:, 1:] ** 2 for each in self._maps)
        noise = [
            s @ own.deviations[1:, 1:] ** 2 @ (weights @ s) for s, own in zip(squares, self._own, strict=True)
        ]
        return np.array(noise)[:, : -self.n_outputs]

    @cached_property
    def _noisier(self) -> list[np.ndarray]:
        rng, draws = np.random.default_rng(int(self.digest, 16)), []
        for _ in range(NOISE_DRAWS if self.epsilons else 0):
            noises = [np.tril(rng.standard_normal(own.sums.shape) * own.deviations) for own in self._own]
            sums = [
                own.sums + n + np.tril(n, -1).swapaxes(1, 2) for own, n in zip(self._own, noises, strict=True)
            ]
            draws.append(self._shared(denoise(self._own, sums, np.sqrt(2))))
        return draws

    def _shared(self, sums: list[np.ndarray]) -> np.ndarray:
        return np.array([each @ own @ each.T for each, own in zip(self._maps, sums, strict=True)])

    def _fold(self, sums: np.ndarray, tested: np.ndarray, noise: np.ndarray) -> FoldSums:
        test = sums[np.arange(len(sums)), tested]
        return FoldSums(sums.sum(axis=1) - test, test, noise, self.n_outputs)


def is_clear(summary: SiteSummary) -> bool:
    """Say whether a summary has so little noise that its site can be doubted for what it shows."""
    return bool(summary.deviations[0, 0] * np.sqrt(BLOCKS) <= MOST_NOISE * summary.n_rows)


def _described(name: str, summary: SiteSummary) -> Description:
    try:
        return describe_summary(summary)
    except ValueError as error:
        raise InputError(
            f"The summary of site {name!r} fits no table: {first_problem(error)}. Ask the site for the file "
            "that it wrote."
        ) from None


def _agreed(summaries: Mapping[str, SiteSummary], settings: TableSettings) -> TableSettings:
    """Refuse summaries of different things. Return the settings with their target and task."""
    if not summaries:
        raise InputError("Give a summary for each site.")
    (first, one), *others = summaries.items()
    for name, other in others:
        if other.plan != one.plan:
            raise InputError(
                f"Sites {first!r} and {name!r} did not summarize under the same --plan. Have all use one "
                "plan, or none."
            )
        if header_key(other.target.name) != header_key(one.target.name):
            raise InputError(
                f"The target is {one.target.name!r} at site {first!r} but {other.target.name!r} at {name!r}. "
                "Have them summarize the same one, under one name."
            )
        if other.target.kind != one.target.kind:
            amounts, classes = (first, name) if one.target.kind == "number" else (name, first)
            raise InputError(
                f"The target {one.target.name!r} is an amount at site {amounts!r} but a class at "
                f"{classes!r}. Have them summarize with the same --task."
            )
    if settings.target and header_key(settings.target) != header_key(one.target.name):
        raise InputError(f"The summaries' target is {one.target.name!r}. Leave out --target.")
    if settings.ignore and one.plan and one.plan.random_features:
        raise InputError(
            "Every random feature mixes all columns, so none can be ignored. Leave out --ignore."
        )
    held = {header_key(column.name): column for own in summaries.values() for column in own.columns}
    for name in (name for name in settings.ignore if header_key(name) not in held):
        raise InputError(f"No summary has a column {name!r} to ignore. Check --ignore.")
    ignored = set(map(header_key, settings.ignore))
    embedded = [column for key, column in held.items() if column.embedded and key not in ignored]
    # Each site has checked its labels against the plan, and noise leaves it to chance which have a term.
    planned = [name for name, column in one.plan.in_order if column.labels] if one.plan else []
    changes = {
        "as_is": (*settings.as_is, *planned),
        "target": min(own.target.name for own in summaries.values()),
        "task": "regression" if one.target.kind == "number" else None,
        "text": tuple(column.name for column in embedded),
        "encoder": "the sites' encoder" if embedded else None,
    }
    return settings.model_copy(update=changes)
