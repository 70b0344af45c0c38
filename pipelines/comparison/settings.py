"""Which methods to compare."""

from pydantic import Field

from flce.core.settings import Names, Validated


class CompareSettings(Validated):
    methods: Names = Field((), description="The methods, with commas between; by default all that fit.")
    seeds: int = Field(3, ge=1, le=1_000, description="Run each sampling method with this many seeds.")
    other_seeds: bool = Field(
        True, description="Train again under other seeds, for a control and for the removal score."
    )


class CampaignSettings(Validated):
    datasets: Names = Field(
        ("tictactoe", "adult", "bank", "dota2"),
        description="Built-in data sets, with commas between; by default tictactoe, adult, bank and dota2.",
    )
