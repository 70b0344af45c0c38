"""The options of `flce serve` and `flce join`."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from flce.core.errors import InputError
from flce.core.settings import Validated
from flce.data.limits import MAX_CLIENTS
from flce.data.settings import Texts
from flce.live.membership.names import SITE_NAME


class Serving(Validated):
    site: Texts = Field((), description="The name of a site to invite. Give it once for each.")
    address: str | None = Field(
        None, description="This machine as the sites reach it: HOST or HOST:PORT. The port is 8443 if unset."
    )
    listen: str | None = Field(None, description="Where to listen, as HOST:PORT, if that is not --address.")
    certificate: Path | None = Field(
        None, description="Your organisation's certificate for --address, in PEM. Default: flce makes one."
    )
    certificate_key: Path | None = Field(None, description="The private key of --certificate.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 2 <= len(self.site) <= MAX_CLIENTS or self.address is None:
            raise InputError(
                "Give this machine's address and at least two sites, as in: flce serve --address "
                "flce.example.org --site north --site south --target outcome"
            )
        folded = [name.casefold() for name in self.site]
        for name in self.site:
            if not re.fullmatch(SITE_NAME, name):
                raise InputError(
                    f"Bad --site {name!r}. Use up to 80 letters and digits, with . - or spaces inside."
                )
            if folded.count(name.casefold()) > 1:
                raise InputError(f"Two sites are named {name!r}. Give each a name of its own.")
        if (self.certificate is None) != (self.certificate_key is None):
            raise InputError("Give --certificate and --certificate-key together, or neither.")
        return self


class SiteFiles(Validated):
    invitation: Path | None = Field(None, description="The file that the operator sent you.")
    data: Path | None = Field(
        None, description="This site's CSV, Parquet or Excel file, or folder of images."
    )
    test: Path | None = Field(None, description="Its test rows. Default: each row of --data in turn.")
    statement: Path | None = Field(
        None, description="Where to save its statement. Default: statement-SITE--PERIOD--FINGERPRINT.html."
    )
    private_key: Path | None = Field(
        None, description="Where it keeps its key, which flce makes. Default: among the user's program data."
    )


class Consent(Validated):
    approve: str | None = Field(
        None, description="The digest of the plan that this site approves. Otherwise you are asked."
    )
    print_plan: Path | None = Field(
        None, description="Write the plan to this HTML file, for an officer to read, and connect to nothing."
    )
