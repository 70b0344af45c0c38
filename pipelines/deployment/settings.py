"""The options of `flce app` and `flce join`."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from flce.core.settings import Validated
from flce.data.limits import MAX_CLIENTS


class AppSettings(Validated):
    folder: Path | None = Field(None, description="The folder to write the app to.")
    sites: int | None = Field(None, ge=2, le=MAX_CLIENTS, description="How many sites a run waits for.")


class SiteFiles(Validated):
    data: Path | None = Field(
        None, description="This site's CSV, Parquet or Excel file, or folder of images."
    )
    test: Path | None = Field(None, description="Its test rows. Default: a seeded share of --data.")
    name: str | None = Field(
        None, min_length=1, max_length=200, description="Its name in the results. Default: that of --data."
    )


class Joining(Validated):
    superlink: str | None = Field(None, description="The SuperLink's address, as HOST:PORT.")
    root_certificates: Path | None = Field(
        None, description="The authority that signed the SuperLink's certificate. Default: the public ones."
    )
    private_key: Path | None = Field(None, description="The key whose public half the operator registered.")
    insecure: bool = Field(False, description="Connect without TLS, so that the network can read everything.")

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.insecure and (self.root_certificates or self.private_key):
            raise ValueError("--root-certificates and --private-key need TLS. Leave out --insecure.")
        return self
