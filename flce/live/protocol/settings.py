"""How the server reaches its clients, and what each client allows."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from flce.core.settings import Validated
from flce.data.settings import Texts


class LiveSettings(Validated):
    live: Literal["local", "flower"] | None = Field(
        None,
        description="Train where the rows are: in a process for each --data file, or at the sites that "
        "flce serve has invited.",
    )
    consortium: Path = Field(
        Path("consortium"), description="The folder in which flce serve keeps keys and invitations."
    )
    timeout: float = Field(600, gt=0, le=1e6, description="Seconds to wait for a live client's reply.")
    site_options: dict[str, Any] = Field(
        {},
        description="Under --live local, a setting of flce join for every client, such as min-label-rows=10.",
    )
    separate_groups: bool = Field(
        False, description="Confirm that no two live clients share a value of --group, as --latest needs."
    )


class SitePolicy(Validated):
    """A client's own choices. The server cannot change them."""

    allow_model: Texts = Field(
        (), description="An installed model, as package.module:Factory, that may be trained besides flce's."
    )
    allow_encoder: Texts = Field(
        (), description="A pretrained model that may be fetched and run to embed text or images."
    )
    max_models: int | None = Field(None, ge=1, description="Refuse a message with more models than this.")
    max_passes: int | None = Field(
        None, ge=1, description="Refuse to train for more passes over the rows than this, in all."
    )
    private: Texts = Field((), description="A column that is never read.")
    min_label_rows: int = Field(5, ge=1, description="Name a label only if at least this many rows have it.")
    min_part_rows: int = Field(
        50, ge=1, description="Train on a part of the rows only if it has at least this many."
    )
    label_counts: bool = Field(
        True, description="Tell how many rows each class has. Without that, this site scores no models."
    )
    clip: float | None = Field(None, ge=1e-30, le=1e30, description="Scale updates down to this length.")
    noise: float = Field(
        0.0, ge=0, le=1e6, description="Add secret Gaussian noise of this deviation times --clip to updates."
    )
    log: Path | None = Field(None, description="Append a line of JSON to this file for each message sent.")
    share_errors: bool = Field(
        False, description="Send the server errors and warnings, which can quote cells."
    )
    share_groups: bool = Field(
        False, description="Under --latest, send a hash of each --group value. A guessed ID can be confirmed."
    )

    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise and self.clip is None:
            raise ValueError(
                "The noise is a multiple of the length that updates are clipped to. Set --clip too."
            )
        return self
