"""What a site sends, and what it refuses."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.audit.verify.retraining import check_source
from flce.core.progress import Progress
from flce.live.protocol.messages import Request, pack, unpack
from flce.live.protocol.settings import SitePolicy
from flce.live.site.data import SiteFile
from flce.models.fingerprint import source_digest
from flce.settings import Settings
from tests.live.sites import SIZES, make_site, meet, write_files

QUICK = {"rounds": 2, "threads": 1}


def sent_by(live, node):
    return [reply for sender, _, reply in live.connection.transport.messages if sender == node]


def last_training(live, node="north"):
    requests = [request for to, request, _ in live.connection.transport.messages if to == node]
    return next(unpack(r) for r in reversed(requests) if b'"action": "train"' in r)


def test_no_cell_of_a_row_is_sent():
    files = write_files()
    flce.estimate(live := meet(files), **QUICK)
    everything = b"".join(sent_by(live, "north"))
    doses = [line.split(",")[1] for line in files[0].read_text().splitlines()[1:]]
    assert b"Secret" not in everything and b"secret" not in everything
    assert not [dose for dose in doses if len(dose) > 4 and f" {dose},".encode() in everything]


def test_a_stack_has_no_labels_and_is_in_no_coalitions_order():
    flce.estimate(live := meet(write_files()), **QUICK)
    header, arrays = last_training(live)
    rows = [row.tobytes() for row in arrays["0"]]
    assert len(rows) == 4 and rows == sorted(set(rows))
    assert "south" not in json.dumps(header["tasks"])


def test_rare_labels_private_columns_and_class_counts_are_withheld():
    files = write_files()
    files[0].write_text(files[0].read_text().replace(",a,", ",isolation,", 2))
    policy = {"min_label_rows": 3, "label_counts": False, "private": "patient"}
    valuation = flce.estimate(live := meet(files, {"north": policy}), **QUICK)
    everything = b"".join(sent_by(live, "north"))
    assert b"isolation" not in everything and b"patient" not in everything
    assert (live.holdings["north"].label_shares, live.holdings["north"].test_sums) == (None, [])
    assert list(valuation.by_site) == ["south", "east"]
    assert b"isolation" in b"".join(sent_by(meet(files), "north"))


def test_errors_that_quote_a_cell_stay_at_the_site_unless_it_shares_them(caplog):
    files = write_files()
    lines = files[1].read_text().splitlines()
    lines[7] = "Secret,see Dr Who,50,a,ill"
    files[1].write_text("\n".join(lines))
    with pytest.raises(flce.InputError, match=r"Client 'south' cannot go on") as refusal:
        meet(files)
    assert "Dr Who" not in str(refusal.value) and "Dr Who" in caplog.text
    with pytest.raises(flce.InputError, match=r"Client 'south'.*Dr Who"):
        meet(files, {"south": {"share_errors": True}})


def test_updates_are_clipped_and_noise_cannot_be_repeated():
    files = write_files()
    updates = []
    for noise in (0, 1, 1):
        flce.estimate(live := meet(files, {"north": {"clip": 0.01, "noise": noise}}), **QUICK, cache=False)
        updates.append(unpack(sent_by(live, "north")[2])[1]["0.updates"])
    clipped, first, second = updates
    assert np.linalg.norm(clipped) == pytest.approx(0.01, rel=1e-4)
    assert (first - clipped).std() == pytest.approx(0.01, rel=0.4)
    assert (first - second).std() > 0.005


def test_a_sites_clipping_is_not_answered_from_the_cache():
    files = write_files()
    flce.estimate(meet(files), **QUICK)
    assert flce.estimate(meet(files, {"north": {"clip": 0.01}}), **QUICK).trained == 4


@pytest.mark.parametrize(
    ("policy", "limit"), [({"max_passes": 5}, "5 more"), ({"max_models": 2}, "accepts 2")]
)
def test_work_past_a_cap_is_refused_before_any_training(policy, limit):
    live = meet(write_files(), {"south": policy})
    with pytest.raises(flce.InputError, match=f"client 'south'.*{limit}"):
        flce.estimate(live, **QUICK)
    assert live.connection.exchanges == 2


@pytest.mark.parametrize("policy", [{"max_passes": 7}, {"max_models": 3}])
def test_the_site_itself_holds_a_server_to_its_caps(policy):
    files = write_files()
    flce.estimate(live := meet(files), **QUICK)
    header, arrays = last_training(live)
    site, request = make_site(files[0], **policy), pack(Request.model_validate(header), arrays)
    errors = [unpack(site.answer(request))[0]["error"] for _ in range(2)]
    assert ("limit of 7" if "max_passes" in policy else "at most 3") in errors[1]
    assert (errors[0] is None) == ("max_passes" in policy)


@pytest.mark.parametrize("setting", ["model", "metric", "strategy"])
def test_a_site_imports_nothing_that_it_has_not_allowed(setting, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("uninvited.py").write_text("def make(): pass")
    files = write_files()
    flce.estimate(live := meet(files), **QUICK)
    header, arrays = last_training(live)
    header["tasks"][0]["training"] = json.dumps({setting: "uninvited:make"})
    reply, sent = unpack(make_site(files[0]).answer(pack(Request.model_validate(header), arrays)))
    assert ("does not allow" in reply["error"] or "runs no metric" in reply["error"]) and not sent
    assert "uninvited" not in sys.modules


def test_a_model_that_one_client_has_not_allowed_is_refused_before_training():
    model = "tests.engines.modules:with_batch_norm"
    live = meet(write_files(), {name: {"allow_model": model} for name in ("north", "east")})
    with pytest.raises(flce.InputError, match=f"Client 'south' does not allow {model}"):
        flce.estimate(live, model=model)


@pytest.mark.parametrize("message", [b"", b"\x80\x04}.", b"\xff" * 64, pack(Request(kind="work"))])
def test_a_malformed_request_gets_an_error_back(message):
    assert unpack(make_site(write_files()[0]).answer(message))[0]["error"]


def test_the_log_has_a_line_for_every_message_sent():
    flce.estimate(live := meet(write_files(), {"north": {"log": "sent.jsonl"}}), **QUICK)
    lines = [json.loads(line) for line in Path("sent.jsonl").read_text().splitlines()]
    assert [line["bytes"] for line in lines] == [len(reply) for reply in sent_by(live, "north")]
    assert sum(line["bytes"] for line in lines) == live.traffic()["clients"]["north"]["bytes_from_client"]
    assert lines[0]["reply"]["description"]["n_rows"] == 135
    assert lines[3]["arrays"]["0.updates"][0] == 4


def test_a_site_that_cannot_write_its_log_sends_nothing():
    with pytest.raises(flce.InputError, match=r"Client 'north'.*cannot write its log"):
        meet(write_files(), {"north": {"log": "no/such/folder.jsonl"}})


def rewrite(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


def test_the_mean_row_keeps_a_lone_number_to_itself():
    files = write_files()
    rewrite(files[0], lambda table: table.assign(dose=[731.5] + [None] * 149))
    told = [meet(files, {"north": {"min_label_rows": n}}, hold_out=False).holdings["north"] for n in (1, 5)]
    assert told[0].mean_row[1] > 0.05 and told[1].mean_row[1] == 0  # The columns are in order of name.


def test_a_site_holds_out_no_fewer_rows_than_its_minimum(caplog):
    files = write_files("regression", {"north": 150, "tiny": 12})
    assert meet(files).holdings["tiny"].n_test_rows == 1
    held = meet(files, {"tiny": {"min_label_rows": 5}}).holdings["tiny"]
    assert (held.n_rows, held.test_sums) == (12, []) and "scores no models" in caplog.text


def test_the_ids_of_a_few_patients_with_many_visits_are_not_named():
    files = write_files()
    rewrite(files[1], lambda table: table.assign(patient_id=[f"secret{row % 15}" for row in range(90)]))
    for path in (files[0], files[2]):
        rewrite(path, lambda table: table.assign(patient_id=table["patient"]))
    live = meet(files, {"south": {"min_label_rows": 5}}, as_is="patient_id")
    assert b"secret" not in b"".join(sent_by(live, "south"))


@pytest.mark.parametrize("checkpoint", ["last", "best"])
@pytest.mark.slow
def test_a_cap_on_models_is_met_or_refused_before_any_training(checkpoint):
    files, outcomes = write_files(), set()
    for cap in (12, 20, 25, 30, 40):
        live = meet(files, {"south": {"max_models": cap}})
        try:
            flce.estimate(live, rounds=6, threads=1, repeats=2, checkpoint=checkpoint, cache=False)
            outcomes.add("met")
        except flce.InputError:
            outcomes.add(live.connection.exchanges)
    assert outcomes == {"met", 2}


def test_cached_work_does_not_count_against_the_passes():
    live = meet(write_files(), {"south": {"max_passes": 12}})
    assert flce.estimate(live, **QUICK).contributions == flce.estimate(live, **QUICK).contributions


def test_a_client_whose_code_differs_is_refused():
    model = "tests.engines.modules:with_batch_norm"
    live = meet(write_files(), {name: {"allow_model": model} for name in SIZES})
    assert flce.estimate(live, model=model, **QUICK).trained == 7
    live.holdings["south"].models[model] = "another"
    with pytest.raises(flce.InputError, match="at client 'south' is not the server's"):
        flce.estimate(live, model=model, **QUICK)


def test_copies_of_a_model_are_compared_by_their_text(tmp_path):
    def copy(folder, scale, line_end="\n"):
        (path := tmp_path / folder / "own.py").parent.mkdir()
        lines = ["def scaled(x):", f"    return {scale} * x", "def build(x):", "    return scaled(x)", ""]
        path.write_bytes(line_end.join(lines).encode())
        return source_digest(runpy.run_path(str(path), run_name="own")["build"])

    assert copy("here", 2) == copy("on windows", 2, "\r\n") != copy("edited", 3)


def test_only_the_clients_own_word_of_noise_stops_the_retraining():
    def retraining(valuation, live):
        return check_source(valuation, live, Settings(**QUICK), Progress(), sample=2, tolerance=1e-6)[
            1
        ].status

    files = write_files()
    noisy = meet(files, {"north": {"clip": 1, "noise": 0.1}})
    assert retraining(flce.estimate(noisy, **QUICK), noisy) == "not checked"
    forged = flce.estimate(quiet := meet(files), **QUICK)
    forged.data["noisy_clients"] = ["north"]
    assert retraining(forged, quiet) == "passed"


def test_a_column_that_is_left_out_is_warned_of_once(caplog):
    meet(write_files(), {name: {"share_errors": True} for name in SIZES})
    assert caplog.text.count("Column 'patient' is left out") == 1


def test_a_sites_codes_for_missing_add_to_the_servers():
    ages = [*range(20, 60), *[-5] * 7, *[-6] * 9]
    pd.DataFrame({"age": ages, "y": ["ill", "well"] * 28}).to_csv("north.csv", index=False)
    file = SiteFile(Path("north.csv"), None, {"missing": ("-6",)}, SitePolicy())
    told = file.describe(Request(kind="describe", table={"target": "y", "missing": ["-5"]}))
    assert told["description"].column("age").numbers.missing == 16
