"""A plan in plain words, for whoever decides whether a site takes part."""

from collections.abc import Iterator

from flce.data.read.headers import header_key
from flce.data.settings import TableSettings
from flce.data.sites.description import Description
from flce.live.membership.invitation import Invitation
from flce.live.protocol.plan import SitePlan
from flce.live.protocol.settings import SitePolicy
from flce.models.stepwise.catalogue import step_model_named
from flce.pipelines.deployment.settings import SiteFiles

UPDATES = (
    "Your updates to each model, including one that is trained on your rows alone. Updates can show whether "
    "a known person is in your data, and those of a small site can be turned into rows like its own."
)
KEPT = (
    "The operator keeps the joint model, and can use it and pass it on. It is trained on all members’ rows, "
    "including those of yours that otherwise serve only to test models. A model can show whether a known "
    "person was among its rows."
)
NOT_KEPT = "The result holds no model, and your machine refuses to train one for it."


def plan_in_words(
    invitation: Invitation, files: SiteFiles, own: Description, policy: SitePolicy
) -> dict[str, list[str]]:
    """Return paragraphs by heading. `own` describes the site's file, as it would be read."""
    plan = invitation.plan
    others = ", ".join(name for name in plan.members if name != invitation.site)
    return {
        "Purpose": [
            f"The operator at {invitation.address} will work out what each member’s data adds to a model "
            f"that predicts “{own.target.name}”. You take part as {invitation.site}. The other members are "
            f"{others}.",
            KEPT if plan.keeps_model else NOT_KEPT,
            "At the end you receive your own statement, with the fingerprint of the whole result.",
        ],
        "What is read": [*_reading(plan, files, own, policy)],
        "The model and the work": [*_work(plan, policy)],
        "What the operator learns": [*_told_to_the_operator(plan, policy)],
        "What other members learn": [*_told_to_members(plan)],
    }


def _reading(plan: SitePlan, files: SiteFiles, own: Description, policy: SitePolicy) -> Iterator[str]:
    table = TableSettings.parse(plan.table)
    unused = set(map(header_key, filter(None, (*table.ignore, table.group, table.latest, table.time))))
    read = [column for column in own.columns if header_key(column.name) not in unused]
    names = " and ".join(file.name for file in (files.data, files.test) if file)
    yield f"The {own.n_rows + own.n_test_rows:,} rows of {names}, on your own machine. No row is sent."
    lists = {
        "Columns that the model may learn from": [column.name for column in read if not column.looks_like],
        "Columns that look like IDs, dates or free text, of which no value is named": [
            column.name for column in read if column.looks_like
        ],
        "Columns that are left out, of which the name is told": [
            c.name
            for c in own.columns
            if c not in read and header_key(c.name) != header_key(table.time or "")
        ],
        "Columns that you keep private, of which nothing is told": [*policy.private],
        "Columns whose values the operator has recoded": [recode.column for recode in table.recode],
    }
    yield from (f"{title}: {', '.join(names)}." for title, names in lists.items() if names)
    if table.time:
        yield f"The times until the event are read from “{table.time}”."
    if table.explain_by:
        yield f"Scores are also told for each value or range of “{table.explain_by}”."


def _work(plan: SitePlan, policy: SitePolicy) -> Iterator[str]:
    model, options = str(plan.training.get("model")), plan.training.get("model_options")
    origin = "which you have installed" if ":" in model else "which is part of flce"
    yield (
        f"The model is {model}{f' with the options {options}' if options else ''}, {origin}. It is trained "
        f"for up to {plan.rounds:,} rounds, and the members are valued by the method {plan.method}."
    )
    if encoder := plan.table.get("encoder"):
        yield f"Your texts or images first pass through the pretrained model {encoder}."
    parts = " Some models are trained on parts of your rows." if plan.trains_portions else ""
    passes = min(plan.most_passes, policy.max_passes or plan.most_passes)
    yield (
        f"Your machine makes at most {passes:,} passes over your rows, and runs no code from the "
        f"operator.{parts}"
    )


def _told_to_the_operator(plan: SitePlan, policy: SitePolicy) -> Iterator[str]:
    counts = " with their counts" if policy.label_counts else ""
    yield (
        f"Summaries: your number of rows, each column’s name, mean and spread, and its labels{counts}. No "
        f"mean or label stands for fewer than {policy.min_label_rows} of your rows, even if summaries are "
        "subtracted."
    )
    noise = " You add noise to them, but flce gives no guarantee for it." if policy.noise else ""
    stepwise = step_model_named(plan.training.get("model"))
    yield stepwise.disclosure if stepwise else UPDATES + noise
    if plan.hold_out and policy.label_counts:
        yield (
            "How each model scores on your rows. These scores can show the outcome and the prediction for a "
            "single row, though not whose row it is."
        )
    if policy.share_groups and plan.table.get("latest") and plan.table.get("group"):
        yield f"A hash of each “{plan.table['group']}”, by which a guessed value can be confirmed."
    if policy.share_errors:
        yield "Errors and warnings about your file, which can quote its cells."


def _told_to_members(plan: SitePlan) -> Iterator[str]:
    yield "Each column’s labels, mean and spread over all members, and models that your rows helped to train."
    if plan.hold_out:
        yield "They receive a model that is trained on your rows alone, in order to score it on theirs."
    if plan.exposes_updates:
        yield "They could work out your updates from the models that they receive."
    yield (
        "Your machine refuses any other target, columns, model or amount of work. For what becomes of your "
        "replies, you rely on the operator to run flce as it is."
    )
