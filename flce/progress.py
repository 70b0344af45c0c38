"""How long work reports its progress, without the library knowing about terminals."""


class Progress:
    """Receives progress and shows nothing; the command line overrides both methods."""

    def start(self, description: str, total: float | None) -> None:
        """Begin a stage of `total` steps (coalitions or rounds), replacing the previous stage."""

    def advance(self, steps: float) -> None:
        """Report that some steps, or a fraction of one, are done."""
