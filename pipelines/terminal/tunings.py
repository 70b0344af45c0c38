"""The result of tuning, as the terminal shows it."""

from typing import Any

from flce.pipelines.terminal.console import out, show_link, show_table
from flce.pipelines.tuning.run import TEST_SEEDS, Tuning
from flce.tracking.runs import Run


def show_tuning(tuning: Tuning, run: Run) -> None:
    def cell(value: Any) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    result = tuning.summary
    rows = [(name, result["untuned"][name], value) for name, value in result["best"].items()]
    for split in ("validation", "test"):
        untuned = result[split].get("untuned", "diverged or failed" if result["failed"] else "diverged")
        rows.append((f"{split} {result['utility']}", untuned, result[split]["tuned"]))
    show_table(["", "Untuned", "Tuned"], [[cell(value) for value in row] for row in rows])
    out.print()
    if "gain_low" in (test := result["test"]):
        interval = f"{test['gain_low']:+z.4f} to {test['gain_high']:+z.4f}"
        gain = f"{test['tuned'] - test['untuned']:+z.4f} ({interval})"
        out.print(f"Gain on the test set, with its 95% interval over {TEST_SEEDS} training seeds: {gain}.")
    counts = f"{result['trials']} trials, {result['pruned']} pruned"
    counts += f", {result['failed']} failed" if result["failed"] else ""
    advice = (
        "The tuned settings did worse on the test set, so --tuned and best.yaml keep the untuned ones."
        if result["recommended"] != result["best"]
        else f"The best is trial {result['recommended_trial']}. Use it with --tuned."
    )
    out.print(f"Study {result['study']}: {counts}. {advice}")
    show_link(run, run.link)
