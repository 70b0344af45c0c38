"""Published methods to compare with. docs/baselines.md says where each departs from its paper."""
