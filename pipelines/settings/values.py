"""The settings that the user gave, before they are sorted into their classes."""

from typing import Any

Values = dict[str, Any]
"""What the user set, by field name, not yet validated."""

SOURCES = ("dataset", "data", "summary", "utilities", "recording")
"""The settings that name the thing to value. Exactly one is given."""

PATHS = (
    "data", "test", "client_test", "utilities", "recording", "output", "space", "folder", "log",
    "private_key", "initial", "rows", "encoding_from", "ledger", "consortium", "invitation", "statement",
    "certificate", "certificate_key", "print_plan", "summary", "plan",
)  # fmt: skip
"""In a config file, these are relative to the file."""
