"""The MLflow UI, as `flce ui` serves it to a real browser."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from flce.tracking.runs import start_run
from tests.processes import free_port, web_server

SMALL = "--clients 3 --rounds 20 --utility log-loss"


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_each_link_opens_on_its_answer_and_leads_on(mlflow_client, capsys, flce_json):
    from playwright.sync_api import expect, sync_playwright

    from flce.pipelines.cli import run
    from flce.tracking.store import Store
    from flce.tracking.views import latest_link, log_page

    port = free_port()
    with web_server(["flce.pipelines", "ui", "--port", str(port)], port), sync_playwright() as playwright:
        methods = "--methods individual,shapley,one-round --no-other-seeds --threads 1 --output out"
        assert run(f"campaign --datasets tictactoe,creditcard --trials 2 {SMALL} {methods}".split()) == 1
        link = re.search(r"Campaign: (\S+)", capsys.readouterr().out)[1]
        assert link.startswith(f"http://127.0.0.1:{port}/")
        assert latest_link(Store()) == link
        table = pd.read_csv("out/tictactoe/compare/standings.csv", index_col="method")
        seconds = table[~table.control & ~table.pays_nobody].cold_seconds
        cheapest = seconds.index[seconds <= 1.25 * seconds.min()][0]

        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        expect.set_options(timeout=90_000)
        page.set_default_timeout(90_000)

        def follow(name):
            link = page.get_by_role("link", name=name).first
            link.evaluate("link => link.target = '_self'")  # Those of a description would open another tab.
            link.click()

        def expect_the_answer(title):
            expect(page.get_by_role("heading", name=title)).to_be_in_viewport()
            for card, method in (
                ("most-accurate", "shapley"),
                ("cheapest", cheapest),
                ("unbeaten", "shapley"),
            ):
                expect(page.locator(f"#{card} bdi").first).to_have_text(method)
                expect(page.locator(f"#{card}")).to_be_in_viewport(ratio=1)
            row = table.loc["one-round"]
            interval = f"{row.misallocated_low:.1%} to {row.misallocated_high:.1%}"
            expect(page.locator("#standings tr", has_text="one-round")).to_contain_text(interval)

        def expect_the_table():
            errors = page.locator(".ag-row [col-id*='misallocated_pct']", has_text=re.compile(r"\d"))
            expect(errors).to_have_count(len(table))
            expect(errors.first).to_be_in_viewport()
            shown = [cell.inner_text() for cell in sorted(errors.all(), key=lambda c: c.bounding_box()["y"])]
            assert list(map(float, shown)) == sorted((100 * table.misallocated).round(1))

        page.goto(link)
        expect_the_answer("ranked over 1 data set")
        expect(page.get_by_text("creditcard failed")).to_be_in_viewport()
        follow("Comparison on tictactoe")
        expect_the_answer("compared on tictactoe")
        follow("runs in MLflow")
        expect_the_table()
        expect(page.get_by_text(re.compile(r"^tictactoe, \d{4}-\d\d-\d\d \d\d:")).first).to_be_visible()
        page.reload()
        expect_the_table()
        follow("one-round")
        follow("Open the comparison")
        expect_the_answer("compared on tictactoe")
        follow("This run in MLflow")
        follow(re.compile(r"^trial \d$"))
        expect(page.get_by_role("heading", name=re.compile(r"trial \d \(best\)"))).to_be_visible()

        estimate = flce_json(f"estimate --dataset tictactoe {SMALL}")
        page.goto(latest_link(Store()))
        interval = "({:z.4f} to {:z.4f})".format(*estimate["intervals"]["c1"])
        expect(page.get_by_text(interval)).to_be_in_viewport()
        follow("Open the report")
        expect(page.get_by_role("heading", name="Contribution report")).to_be_in_viewport()
        assert estimate["run_id"] in page.get_by_role("link", name="This run in MLflow").get_attribute("href")

        with start_run("a page with a script", "test") as other:
            address = log_page(
                other, "other.html", "<body><p>Kept</p><script>document.body.remove()</script>"
            )
        page.goto(address)
        page.wait_for_url(re.compile("flce-page"))
        expect(page.get_by_text("Kept")).to_be_visible()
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
