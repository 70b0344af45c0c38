"""The MLflow UI, as `flce ui` serves it to a real browser."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import free_port, web_server

SMALL = "--clients 3 --partition label --rounds 4"
CARD = "experiment-view-compare-runs-card"


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_a_campaign_leads_to_a_ready_comparison_and_its_best_trial(mlflow_client, capsys):
    from playwright.sync_api import expect, sync_playwright

    from flce.pipelines.cli import run

    port = free_port()
    with web_server(["flce.pipelines", "ui", "--port", str(port)], port), sync_playwright() as playwright:
        methods = "--methods individual,shapley,one-round --no-other-seeds --threads 1"
        assert run(f"campaign --datasets tictactoe,creditcard --trials 2 {SMALL} {methods}".split()) == 1
        link = re.search(r"Campaign: (\S+)", capsys.readouterr().out)[1]
        assert link.startswith(f"http://127.0.0.1:{port}/")
        runs = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
        errors = {r.info.run_name: r.data.metrics.get("misallocated_pct") for r in runs}

        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1600, "height": 1500})
        expect.set_options(timeout=90_000)
        page.set_default_timeout(90_000)

        def follow(name):
            page.goto(page.get_by_role("link", name=name).first.evaluate("link => link.href"))

        def expect_the_view():
            cards = page.get_by_test_id(CARD)
            expect(cards.first).to_contain_text("misallocated_pct")
            expect(page.get_by_text("The best method has")).to_be_visible()
            expect(cards.first.locator(".bars .point")).to_have_count(5)
            expect(cards.nth(1).locator(".scatterlayer .point")).to_have_count(5)
            expect(cards.nth(4)).to_contain_text("c0")

        page.goto(link)
        expect(page.get_by_text("Failed: creditcard")).to_be_visible()
        follow(re.compile("^tictactoe$"))
        expect_the_view()
        links = page.locator(".ag-row a[href*='/runs/']").all()
        listed = [link.inner_text() for link in sorted(links, key=lambda link: link.bounding_box()["y"])]
        assert listed[0] == "shapley"
        assert [errors[name] for name in listed[:5]] == sorted(e for e in errors.values() if e is not None)
        page.reload()
        expect_the_view()
        page.get_by_role("link", name="one-round").first.click()
        expect(page.get_by_test_id(CARD)).to_have_count(0)
        page.go_back()
        expect_the_view()

        (comparison,) = (r for r in runs if r.info.run_name == "compare on tictactoe")
        page.goto(re.sub("runs/[0-9a-f]+", f"runs/{comparison.info.run_id}", link))
        expect(page.get_by_role("link", name="Open the comparison")).to_be_visible()
        follow(re.compile(r"^trial \d$"))
        expect(page.get_by_role("heading", name=re.compile(r"trial \d \(best\)"))).to_be_visible()
    assert not re.search("Traceback|Warning", Path("server.log").read_text())


ASK_DURING_A_SEARCH = """
import sys
from flce.tracking import ui_app
from mlflow.server.assistant.identity import auth_plugin_active

def ask(event, arguments):
    if event == "import" and "mlflow.server.auth" in sys.modules:
        assert auth_plugin_active() is False

sys.addaudithook(ask)
try:
    from mlflow.server import auth
except ImportError:
    print("no accounts")
"""


@pytest.mark.slow
def test_the_assistant_never_meets_a_half_imported_module():
    """The two meet in different threads, and only on some page loads. Here they always do."""
    ended = subprocess.run([sys.executable, "-c", ASK_DURING_A_SEARCH], capture_output=True, text=True)
    assert ended.stdout == "no accounts\n", ended.stderr
