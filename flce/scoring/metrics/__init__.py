"""A file for each metric or family of metrics. `metric.py` says how to add one."""
