"""The one file that a site gets from the operator."""

from pathlib import Path
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, Field

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.data.checked import Checked, read_versioned
from flce.live.membership.addresses import parse_address
from flce.live.membership.names import SITE_NAME
from flce.live.protocol.plan import SitePlan

C = TypeVar("C", bound=Checked)
FORMAT = 1
ENROL = "/v1/enrol"


class Enrolment(Checked):
    """What a site presents at `ENROL`. Its token admits one key, once."""

    site: Annotated[str, Field(pattern=SITE_NAME)]
    token: str
    public_key: str


class Invitation(Checked):
    format: int = FORMAT
    consortium: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    address: Annotated[str, AfterValidator(lambda text: str(parse_address(text)))]
    certificates: str
    """In PEM. The server's must be one of them, or be signed by one."""
    site: Annotated[str, Field(pattern=SITE_NAME)]
    token: str
    """It is empty once the site has a key."""
    plan: SitePlan

    @property
    def digest(self) -> str:
        """It covers the plan, and the server that carries it out."""
        return digest(self.model_dump(mode="json", exclude={"token"}))[:20]

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_served(cls, path.expanduser(), "Ask the operator for the invitation again.")


def read_served(kind: type[C], path: Path, remedy: str) -> C:
    """Read a file that `flce serve` wrote."""
    try:
        return kind.model_validate(read_versioned(path.read_bytes(), path, FORMAT))
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{path} is not as flce serve wrote it. {remedy}") from None
