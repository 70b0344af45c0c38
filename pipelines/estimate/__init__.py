"""From settings to a paid result: open what is valued, run the valuation, pay, and publish."""
