"""Models that are fitted in steps, from what each client computes on its own rows: regressions and trees."""
