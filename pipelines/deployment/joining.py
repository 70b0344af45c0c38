"""A site's part: check its files against the invitation, get its consent, and then answer the server."""

import logging
from collections.abc import Callable
from pathlib import Path

import platformdirs

from flce.core.digests import digest
from flce.core.errors import InputError, choose
from flce.core.files import write_private
from flce.core.settings import take
from flce.core.user_code import resolve
from flce.data.settings import TableSettings
from flce.engines.catalogue import ENGINES
from flce.live.membership.invitation import Invitation
from flce.live.membership.keys import own_key
from flce.live.protocol.messages import Request
from flce.live.protocol.settings import SitePolicy
from flce.live.site.site import Site
from flce.live.site.steps import check_policy
from flce.live.transports.flower_version import require_flower
from flce.models.stepwise.catalogue import step_model_named
from flce.pipelines.deployment.plan_words import plan_in_words
from flce.pipelines.deployment.settings import Consent, SiteFiles
from flce.pipelines.report.rendering import render
from flce.pipelines.report.statement_names import name_to_save
from flce.pipelines.settings.values import Values
from flce.training.execution import Execution, encoding_on

Ask = Callable[[str, dict[str, list[str]]], bool]
"""Shows a person a plan's digest and words, and returns whether they approve it."""
log = logging.getLogger("flce")


def run_site(values: Values, ask: Ask) -> str:
    """Take part until the statement comes, and return what to tell the user."""
    files, consent = take(values, SiteFiles), take(values, Consent)
    if files.invitation is None or files.data is None:
        raise InputError(
            "Name the invitation and this site's file, as in: flce join north.json --data rows.csv"
        )
    require_flower()
    invitation = Invitation.read(files.invitation)
    site, plan = open_site(values, invitation), invitation.plan
    asked = Request(
        kind="describe", table=plan.table, seed=plan.seed, hold_out=plan.hold_out, folds=plan.folds
    )
    with encoding_on(take(values, Execution).device):
        own = site.file.describe(asked)["description"]
    site.approved_columns = [column.name for column in own.columns]
    words = plan_in_words(invitation, files, own, site.file.policy)
    terms = [
        part.model_dump(mode="json", exclude={"log"})
        for part in (site.file.policy, take(values, TableSettings))
    ]
    approval = digest(invitation.digest, site.approved_columns, terms, files.test is None)[:20]
    if consent.print_plan:
        page = render("plan.html", site=invitation.site, sections=words, digest=approval)
        _not_an_input("--print-plan", consent.print_plan, files).write_text(page, encoding="utf-8")
        return f"The plan is in {consent.print_plan}. To approve it, join with --approve {approval}"
    if consent.approve is None and not ask(approval, words):
        raise InputError(
            f"The plan is not approved, so nothing was sent. To approve it, add --approve {approval}"
        )
    if consent.approve not in (None, approval):
        raise InputError(
            f"The digest {consent.approve} is of another plan, or of other columns or limits at this site, "
            "so nothing was sent. Read today's plan with --print-plan plan.html."
        )
    _answer_until_the_end(site, invitation, files.private_key)
    assert site.farewell is not None
    if not site.farewell.statement:
        return "The run is over. It paid nobody, so there is no statement."
    fingerprint = site.farewell.fingerprint
    name = name_to_save(site.farewell.statement, invitation.site, fingerprint)
    path = (files.statement or Path(name)).expanduser()
    write_private(path, site.farewell.statement.encode())
    return f"Statement: {path}\nFingerprint: {fingerprint}"


def _answer_until_the_end(site: Site, invitation: Invitation, key_file: Path | None) -> None:
    from flce.live.transports.flower_node import Node

    usual = (
        platformdirs.user_data_path("flce")
        / "keys"
        / f"{digest(invitation.consortium, invitation.site)[:32]}.pem"
    )
    key_file, sent = (key_file or usual).expanduser(), site.file.policy.log
    assert sent is not None
    try:
        sent.touch(0o600)
    except OSError as error:
        raise InputError(f"Cannot write to {sent}: {error.strerror}. Name another file with --log.") from None
    log.info("This site's key stays in %s. All that it sends is logged in %s.", key_file, sent)
    Node(invitation, own_key(key_file)).serve(site.answer, lambda: site.farewell is not None)


def open_site(values: Values, invitation: Invitation) -> Site:
    """Refuse now whatever would otherwise stop a run that every other site is waiting in."""
    files, policy, execution = take(values, SiteFiles), take(values, SitePolicy), take(values, Execution)
    assert files.data is not None
    choose("engine", execution.engine, {"auto": "", **ENGINES})
    if ":" in (model := str(invitation.plan.training.get("model"))) and model not in policy.allow_model:
        raise InputError(
            f"The plan trains {model!r}, which is not part of flce. If you have installed that code and "
            "trust it, name it with --allow-model."
        )
    for allowed in policy.allow_model:
        resolve("model", allowed)
    if stepwise := step_model_named(model):
        check_policy(stepwise, invitation.plan.training.get("model_options") or {}, policy, None)
    if files.statement:
        _not_an_input("--statement", files.statement, files)
    sent = _not_an_input("--log", policy.log or Path(f"{files.data.stem}.sent.jsonl"), files)
    test, reading = files.test and files.test.expanduser(), take(values, TableSettings).given()
    reading.pop("target", None)
    return Site(
        files.data.expanduser(),
        policy.replace(log=sent),
        execution,
        plan=invitation.plan,
        test=test,
        reading=reading,
    )


def _not_an_input(option: str, path: Path, files: SiteFiles) -> Path:
    path = path.expanduser()
    inputs = filter(None, (files.data, files.test, files.invitation, files.private_key))
    if path.resolve() in (each.expanduser().resolve() for each in inputs):
        raise InputError(f"{option} {path} is one of this site's own files. Name another.")
    return path
