"""The operator's part besides the valuation: the invitations before it, and the statements after it."""

import logging
from pathlib import Path
from typing import cast

from flce.core.errors import InputError, choose
from flce.core.features import require_settings
from flce.core.options import resolve_options
from flce.core.owners import Owners
from flce.core.settings import take
from flce.core.tasks import TEST_METRICS
from flce.data.settings import FederationSettings
from flce.estimators.method import Method
from flce.estimators.sampling.shards import MOST_SHARDS, USUAL_PER_SHARD
from flce.estimators.subsets import default_budget
from flce.evaluators.stepwise.evaluator import pace_of
from flce.live.membership.addresses import parse_address
from flce.live.membership.consortium import Consortium
from flce.live.protocol.plan import SitePlan, site_training
from flce.live.protocol.settings import LiveSettings
from flce.live.server.costs import MODELS_FOR_FLAGS, MOST_AFFORDABLE
from flce.live.server.federation import LiveFederation
from flce.live.transports.flower_version import require_flower
from flce.models.catalogue import model_factory
from flce.models.stepwise.catalogue import step_model_named
from flce.pipelines.deployment.settings import Serving
from flce.pipelines.estimate.open import with_task_of_model
from flce.pipelines.estimate.pay import PaidResult
from flce.pipelines.estimate.settings import Keeping
from flce.pipelines.report.statements import Statements
from flce.pipelines.settings.values import Values
from flce.scoring.metrics.catalogue import extra_metrics
from flce.settings import Settings
from flce.training.strategies import build_strategy
from flce.utilities.choice import UTILITIES, find_utility, needs_hold_out, needs_test
from flce.valuing.advice.more_data import MODELS_A_MEMBER
from flce.valuing.plan import FOLDS, MOST_REPEATS, USUAL_MOST_REPEATS
from flce.valuing.precision import MOST_BUDGET_DOUBLINGS
from flce.valuing.runner import named_method

log = logging.getLogger("flce")


def invite(values: Values) -> None:
    """Write the invitations, once all that can be checked without the sites is in order."""
    serving = take(values, Serving)
    require_flower()
    plans, address = site_plans(values, serving.site), parse_address(str(serving.address))
    listen = parse_address(serving.listen) if serving.listen else address.to_listen_at()
    given = [path.expanduser().absolute() for path in (serving.certificate, serving.certificate_key) if path]
    certificate = (given[0], given[1]) if given else None
    consortium = Consortium.set_up(
        take(values, LiveSettings).consortium, serving.site, address, listen, certificate
    )
    if to_send := consortium.invite(plans):
        log.info("Send each of these to its site, by a way that others cannot read:")
        log.info("%s", "\n".join(f"  {path}" for path in to_send))
    else:
        log.info("The plan is unchanged, so the sites' invitations still hold.")
    log.info("Each site then runs: flce join INVITATION --data FILE")


def site_plans(values: Values, sites: tuple[str, ...]) -> dict[str, SitePlan]:
    """Return the plan that each site must approve for `flce estimate` to run with these options."""
    values = with_task_of_model({**values, "live": "flower"})
    table, settings, test = take(values, FederationSettings), take(values, Settings), values.get("test")
    table.check_live(shared_test=bool(test), client_tests=False, needs_test=needs_hold_out(settings))
    if test and not Path(test).expanduser().exists():
        raise InputError(f"There is no --test file {test}.")
    method = _checked_method(settings, sites)
    hold_out, cuts_shards = needs_hold_out(settings) and not test, bool(method and method.traits.cuts_shards)
    trains_once = bool(method and method.reads_rounds) or not needs_hold_out(settings)
    is_plain_mean = settings.strategy == "fedavg" and settings.client_fraction == 1
    stepwise = step_model_named(settings.model)
    rounds = stepwise.most_steps(pace_of(settings)) if stepwise else settings.rounds
    keeps_model = take(values, Keeping).is_wanted
    most_models = _most_models(settings, method, len(sites), table.folds) + keeps_model
    return {
        site: SitePlan(
            members=sites,
            table=table.sent_to(site),
            seed=settings.seed,
            hold_out=hold_out,
            folds=table.folds,
            dealt_folds=table.folds or FOLDS,
            training=site_training(settings),
            trains_portions=settings.more_data or cuts_shards,
            keeps_model=keeps_model,
            most_passes=most_models * rounds * settings.local_epochs,
            rounds=rounds,
            method=method.name if method else "shapley",
            exposes_updates=hold_out or not (trains_once and is_plain_mean and len(sites) > 2),
        )
        for site in sites
    }


def _checked_method(settings: Settings, sites: tuple[str, ...]) -> Method | None:
    """Refuse mistyped names now, and not after every site has approved them. `auto` gives None."""
    require_settings("live", dict(settings))
    Owners(settings.owners, sites)
    model_factory(settings)
    if stepwise := step_model_named(settings.model):
        resolve_options(stepwise.name, stepwise, settings.model_options)
    build_strategy(settings)
    if settings.utility is not None and not needs_test(settings):
        find_utility(settings.utility)
    elif settings.utility is not None and settings.metric is None:
        choose("utility", str(settings.utility), dict.fromkeys([*TEST_METRICS, *extra_metrics(), *UTILITIES]))
    return None if settings.method == "auto" else named_method(settings.method, settings.method_options)


def _most_models(settings: Settings, method: Method | None, n_sites: int, folds: int | None) -> int:
    """Bound the models that one site trains, so generously that the bound never changes a result."""
    is_asked = isinstance(settings.precision, float)
    if method and method.traits.cuts_shards:
        coalitions = settings.budget or MOST_SHARDS * USUAL_PER_SHARD[1]
    elif method and not method.samples:
        coalitions = 1 if method.reads_rounds else 2**n_sites - 1
    else:
        coalitions = min(settings.budget or max(MOST_AFFORDABLE, default_budget(n_sites)), 2**n_sites - 1)
    if settings.is_planned and not settings.budget:  # The plan may start again with twice the coalitions.
        coalitions = max(coalitions, min(coalitions * 2 ** (MOST_BUDGET_DOUBLINGS + 1), 2**n_sites - 1))
    is_fixed = not settings.is_planned or ("repeats" in settings.model_fields_set and not is_asked)
    seeds = max(settings.repeats, 1 if is_fixed else MOST_REPEATS if is_asked else USUAL_MOST_REPEATS)
    for_advice = 6 * n_sites * settings.advice + MODELS_A_MEMBER * n_sites * settings.more_data
    games = seeds * (folds or (FOLDS if settings.is_planned else 1)) * (1 + bool(settings.applicant))
    return int(games * (coalitions + MODELS_FOR_FLAGS + for_advice))


def send_statements(result: PaidResult) -> None:
    """Send each site the statement of its owner, which is usually itself."""
    assert result.inputs is not None
    sites = cast(LiveFederation, result.inputs.subject)
    statements = Statements(result.valuation, result.audit)
    owner_of = Owners(result.inputs.settings.owners, sites.names).owner_of
    sites.finish({site: statements.page(owner_of[site]) for site in sites.names}, result.audit.fingerprint)
