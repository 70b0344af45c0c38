"""The operator's folder: the server's certificate, each site's token or key, and the invitations."""

import secrets
from collections.abc import Mapping
from pathlib import Path

from flce.core.errors import InputError
from flce.core.files import write_private
from flce.data.checked import Checked
from flce.live.membership import keys
from flce.live.membership.addresses import HostPort, parse_address
from flce.live.membership.invitation import FORMAT, Enrolment, Invitation, read_served
from flce.live.protocol.plan import SitePlan

RECORD = "consortium.json"


class ServerRecord(Checked):
    format: int = FORMAT
    id: str
    address: str
    listen: str
    sites: tuple[str, ...]
    certificate: Path
    key: Path
    """Both are relative to the folder, unless they are the organisation's."""


class Consortium:
    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.expanduser()
        if not (folder / RECORD).is_file():
            raise InputError(
                f"{folder} holds no consortium. Invite the sites with flce serve, or use --live local."
            )
        record = read_served(ServerRecord, folder / RECORD, "Restore it, or start a new --consortium.")
        self.id, self.sites = record.id, record.sites
        self.address, self.listen = parse_address(record.address), parse_address(record.listen)
        self.certificate, self.key = folder / record.certificate, folder / record.key

    @classmethod
    def set_up(
        cls,
        folder: Path,
        sites: tuple[str, ...],
        address: HostPort,
        listen: HostPort,
        certificate: tuple[Path, Path] | None,
    ) -> "Consortium":
        """Make the folder, or bring it up to date. `certificate` is the organisation's, with its key."""
        folder = folder.expanduser()
        is_known = (folder / RECORD).exists()
        held = {path.name for path in folder.iterdir()} if folder.exists() else set()
        if not is_known and held - {"server.crt", "server.key"}:
            raise InputError(f"{folder} holds other files. Name a new folder with --consortium.")
        if certificate and (reason := keys.why_sites_would_refuse(*certificate, address)):
            raise InputError(f"Sites would refuse the certificate {certificate[0]}: {reason}.")
        files = certificate or _own_certificate(folder, address)
        record = ServerRecord(
            id=cls(folder).id if is_known else secrets.token_hex(16),
            address=str(address),
            listen=str(listen),
            sites=sites,
            certificate=files[0],
            key=files[1],
        )
        write_private(folder / RECORD, record.model_dump_json(indent=1).encode())
        return cls(folder)

    def invite(self, plans: Mapping[str, SitePlan]) -> list[Path]:
        """Write each site's invitation. Return those that are new or changed, and so must be sent."""
        certificates, to_send = keys.public_part(self.certificate), []
        for site, plan in plans.items():
            token, sent, path = self._file(site, "token"), self._file(site, "digest"), self.invitation(site)
            if is_new := not (token.exists() or self.public_key(site)):
                write_private(token, secrets.token_urlsafe(32).encode())
            invitation = Invitation(
                consortium=self.id,
                address=str(self.address),
                certificates=certificates,
                site=site,
                token=_text(token),
                plan=plan,
            )
            write_private(path, invitation.model_dump_json(indent=1).encode())
            to_send += [path] if is_new or _text(sent) != invitation.digest else []
            write_private(sent, invitation.digest.encode())
        return to_send

    def invitation(self, site: str) -> Path:
        return self.folder / "invitations" / f"{site}.json"

    def public_key(self, site: str) -> str:
        """Return the key that is bound to a site's name. It is empty until the site has joined."""
        return _text(self._file(site, "pub"))

    def admit(self, asked: Enrolment) -> None:
        """Bind a key to a site's name, if its token is good. The error is for the site to read."""
        site, token = asked.site, self._file(asked.site, "token")
        if site in self.sites and self.public_key(site) == asked.public_key != "":
            return
        is_invited = site in self.sites and not self.public_key(site) and token.exists()
        if not (is_invited and secrets.compare_digest(asked.token.encode(), token.read_bytes())):
            raise InputError(
                "The invitation is withdrawn, or was used with another key. If this site has lost its key, "
                f"the operator can delete sites/{site}.pub in the consortium's folder, and invite it anew."
            )
        if asked.public_key in ("", *map(self.public_key, self.sites)):
            raise InputError("Another site has this key. Give each its own --private-key.")
        write_private(self._file(site, "pub"), asked.public_key.encode())
        token.unlink()

    def _file(self, site: str, kind: str) -> Path:
        return self.folder / "sites" / f"{site}.{kind}"


def _own_certificate(folder: Path, address: HostPort) -> tuple[Path, Path]:
    """Keep the certificate while it fits the address, since a new one needs new invitations."""
    certificate, key = folder / "server.crt", folder / "server.key"
    private = keys.own_key(key)
    if not certificate.exists() or keys.why_sites_would_refuse(certificate, key, address):
        write_private(certificate, keys.self_signed(private, address))
    return Path(certificate.name), Path(key.name)


def _text(path: Path) -> str:
    return path.read_text("utf-8") if path.exists() else ""
