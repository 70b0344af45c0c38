"""A valuation's advice in sentences. The report and the terminal show the same ones."""

from collections.abc import Callable, Mapping
from typing import Any

from flce.core.advice import Admission, Choice, Ranged
from flce.core.text import listed
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import plain_format

MOST_NAMED = 6
ALL_ROWS = "All test rows"


def _above(figures: Mapping[str, Ranged]) -> list[str]:
    """Name those whose whole interval lies above 0."""
    return [name for name, (_, low, _) in figures.items() if low > 0]


def below(figures: Mapping[str, Ranged]) -> list[str]:
    return [name for name, (_, _, high) in figures.items() if high < 0]


def score_format(valuation: Valuation) -> Callable[[float], str]:
    """One format for all of the advice's differences in score."""
    tables = (valuation.gain_over_alone or {}, valuation.loss_without or {})
    return plain_format(
        max((abs(end) for table in tables for ends in table.values() for end in ends), default=1)
    ).format


def sentences(valuation: Valuation) -> dict[str, str]:
    """Return the answer to each question that the valuation can answer, by the id of its section."""
    found, number = {}, score_format(valuation)
    if applicant := valuation.applicant:
        found["applicant"] = _admitting(applicant, number)
    if gains := valuation.gain_over_alone:
        found["together"] = _sorted_out(
            gains,
            "Better off with the joint model",
            "Better off with a model of their own",
            "No client is clearly better or worse off with the joint model than with its own.",
        )
    if losses := valuation.loss_without:
        found["leaving"] = _sorted_out(
            losses,
            "The model would be worse without",
            "It would be better without",
            "No single client’s leaving would clearly change the model.",
        )
    if better := valuation.better_federation:
        found["better"] = describe_choice(better["overall"], [*valuation.contributions], number)
    if more := valuation.more_data:
        found["more"] = _sorted_out(
            {client: forecast["score"] for client, forecast in more.items()},
            "The model would gain from twice the rows of",
            "It would lose from twice the rows of",
            "Twice the rows of any one client would not clearly change the model.",
        )
    return found


def describe_group(members: list[str], everyone: list[str]) -> str:
    left_out = [name for name in everyone if name not in members]
    if not left_out:
        return "all clients"
    if len(left_out) < len(members):
        return f"all but {listed(left_out, MOST_NAMED)}"
    return f"only {listed(members, MOST_NAMED)}"


def describe_choice(choice: Choice, everyone: list[str], number: Callable[[float], str]) -> str:
    group, (gain, low, high) = describe_group(choice["members"], everyone), map(number, choice["gain"])
    if len(choice["members"]) == len(everyone):
        return "Keep all clients: no smaller group looked better."
    if choice["advised"]:
        return f"A federation of {group} would have a better model: it scores {gain} more ({low} to {high})."
    if choice["gain"][1] > 0:  # The other rows agree, and only a second seed is lacking.
        doubt = "on the test rows, but one seed cannot tell that from luck in training"
    else:
        doubt = "on some rows, but other rows did not confirm it"
    return f"Keep all clients: a federation of {group} looked better {doubt}."


def _sorted_out(figures: Mapping[str, Ranged], if_above: str, if_below: str, otherwise: str) -> str:
    sides = {if_above: _above(figures), if_below: below(figures)}
    told = [f"{title}: {listed(names, MOST_NAMED)}." for title, names in sides.items() if names]
    unclear = len(figures) > sum(map(len, sides.values()))
    return (
        " ".join([*told, *["For the others, the difference may be chance."] * unclear]) if told else otherwise
    )


def _admitting(applicant: Admission, number: Callable[[float], str]) -> str:
    name, (_, low, high), gains = applicant["name"], applicant["gain"], applicant["gain_by_member"]
    verdict = "a clear gain" if low > 0 else "a clear loss" if high < 0 else "which may be chance"
    before, after = (number(applicant[side]) for side in ("score_before", "score_after"))
    text = f"Admitting {name} takes the score from {before} to {after}, {verdict}."
    text += f" It would earn {applicant['shares_after'][name][0]:.1%} of the pot."
    none = "No client clearly gains or loses on its own rows."
    return f"{text} {_sorted_out(gains, 'Gaining on their own rows', 'Losing', none)}" if gains else text


def for_the_page(valuation: Valuation) -> dict[str, Any]:
    """Return what `advice.html` reads besides the valuation."""
    everyone, choices = [*valuation.contributions], {}
    if better := valuation.better_federation:
        choices = {ALL_ROWS: better["overall"]} | {_rows_of(m): own for m, own in better["by_member"].items()}
        choices = {rows: own for rows, own in choices.items() if len(own["members"]) < len(everyone)}
    captions = {
        rows: describe_group(own["members"], everyone) + ("; advised" if own["advised"] else "; not advised")
        for rows, own in choices.items()
    }
    admitting = {}
    if applicant := valuation.applicant:
        admitting = {ALL_ROWS: applicant["gain"]} | {
            _rows_of(m): g for m, g in applicant["gain_by_member"].items()
        }
    gains = {rows: own["gain"] for rows, own in choices.items()}
    return {
        "advice": sentences(valuation),
        "score_number": score_format(valuation),
        "choice_gains": gains,
        "choice_captions": captions,
        "admission_gains": admitting,
        "more_scores": {
            client: forecast["score"] for client, forecast in (valuation.more_data or {}).items()
        },
    }


def _rows_of(client: str) -> str:
    return f"Rows of {client}"
