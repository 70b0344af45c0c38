"""Live sites train the joint model on all their rows, within their plan, and tell nothing else of them."""

import json
from pathlib import Path

import pytest

import flce
from flce.core.progress import Progress
from flce.core.settings import take
from flce.joint.stored import from_files
from flce.live.connect import open_live
from flce.live.protocol.messages import Request, pack, unpack
from flce.pipelines.deployment.serving import site_plans
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.estimate.run import run_estimate
from flce.pipelines.estimate.settings import Keeping, PayoutSettings
from flce.settings import Settings
from tests.joint.models import chances, clinics, reported
from tests.live.sites import SIZES, InProcess, make_site


def estimate(files, values, approved=None, **policy):
    values = {"target": "y", "threads": 1, "cache": False, "keep_model": True, **values}
    plans = site_plans(values | (approved or {}), tuple(SIZES))
    sites = InProcess(make_site(path, plan=plans[path.stem], min_label_rows=5, **policy) for path in files)
    inputs = Inputs(live := open_live(values, sites), take(values, Settings))
    return run_estimate(inputs, PayoutSettings(), take(values, Keeping), Progress(), []), sites, live


def told(sites):
    """Return all but the arrays and the work's own figures."""
    headers = (unpack(reply)[0] for _, _, reply in sites.messages)
    return {json.dumps(header | {"seconds": 0, "limits": 0}) for header in headers}


@pytest.mark.parametrize(
    "settings", [{"rounds": 2}, {"model": "logistic"}, {"model": "logistic", "applicant": "east"}], ids=str
)
def test_it_is_the_pooled_model_and_shares_the_valuations_exchanges(settings):
    files, table = clinics()
    (result, sites, live), (plain, plain_sites, _) = (
        estimate(files, settings | {"keep_model": wanted}) for wanted in (True, False)
    )
    assert result.audit.model.rows == {n: rows for n, rows in SIZES.items() if n != settings.get("applicant")}
    assert result.valuation.contributions == plain.valuation.contributions
    assert len(sites.messages) == len(plain_sites.messages) and told(sites) == told(plain_sites)

    Path("encoding.json").write_text(live.saved_encoding.model_dump_json())
    pooled = reported(flce.load_table(files, target="y", encoding_from="encoding.json"), **settings).model
    assert chances(from_files(result.model.files), table) == pytest.approx(chances(pooled, table), abs=1e-4)


def test_a_site_trains_it_only_as_approved_and_tells_nothing_else_of_all_its_rows():
    files, _ = clinics()
    with pytest.raises(flce.InputError, match="departs in the joint model"):
        estimate(files, {"rounds": 1}, approved={"keep_model": False})
    _, sites, _ = estimate(files, {"rounds": 1})
    request = next(
        sent for name, sent, _ in sites.messages if name == "north" and b'"is_joint": true' in sent
    )
    for action in ("report", "order-training"):
        header, arrays = unpack(request)
        next(task for task in header["tasks"] if task["is_joint"])["action"] = action
        reply, arrays = unpack(sites.sites["north"].answer(pack(Request.model_validate(header), arrays)))
        assert "tells nothing else" in reply["error"] and not arrays


def test_a_sites_own_limit_costs_the_model_and_never_the_valuation(monkeypatch):
    files, _ = clinics()
    roomy, _, _ = estimate(files, {"rounds": 2}, max_passes=100)
    assert roomy.audit.model.rows == SIZES
    # With this, the server leaves it to the sites to count. They have room for the valuation alone.
    monkeypatch.setattr("flce.live.server.scheduler.announce_costs", lambda *_: 1)
    _, sites, _ = estimate(files, {"rounds": 2, "keep_model": False})
    needed = int(max(site._passes for site in sites.sites.values()))
    result, _, _ = estimate(files, {"rounds": 2}, max_passes=needed)
    assert "limit of" in result.audit.model.why_none and not result.audit.screening.failed
    assert result.valuation.contributions == roomy.valuation.contributions
