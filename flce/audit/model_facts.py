"""What a result says of its joint model. It is part of the audit, so the fingerprint covers the model."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from flce.core.digests import file_digest
from flce.joint.files import MODEL, model_files_in


class ModelFacts(BaseModel):
    rows: dict[str, int | None] = {}
    """By client, the rows that it learnt from. A recording does not tell their number."""
    flagged: list[str] = []
    """Those of these clients that are flagged."""
    trained_on: str | None = None
    """The same in words."""
    why_none: str | None = None
    """Why the result holds no model."""
    files: dict[str, str] = {}
    """The digest of each file in the model's folder."""

    def changed_files(self, result: Path) -> Iterator[str]:
        """Name the files that are missing or have changed. A result may be passed on without its model."""
        present = {path.name: file_digest(path) for path in model_files_in(result)} if self.files else {}
        for name in {**self.files, **present} if present else ():
            if name not in present:
                yield f"{MODEL}/{name} is missing."
            elif present[name] != self.files.get(name):
                yield f"{MODEL}/{name} has changed since it was sealed."
