"""The names of the statements' files, which tell clients, periods and corrections apart at a glance."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from flce.audit.stored import Audit
from flce.core.digests import digest

CLIENT_BYTES, PERIOD_BYTES = 140, 60
"""With the rest, that stays below the 255 bytes that a file's name may have."""
CUT = "…"


def statement_names(clients: Iterable[str], audit: Audit) -> dict[str, str]:
    """Return statement-CLIENT--PERIOD--FINGERPRINT.html for each client: safe and distinct on any system.

    The day of issue stands in for a period that has no name.
    """
    stems = {client: _shortened(_plain(client), CLIENT_BYTES) for client in clients}
    for client in _unclear(stems):
        stems[client] = _shortened(_plain(client, spell_signs=True), CLIENT_BYTES)
    for client in _unclear(stems):
        stems[client] += f".{digest(client)[:12]}"
    when = _shortened(_plain(audit.period or ""), PERIOD_BYTES) or str(audit.issued or "undated")
    return {c: f"statement-{stem}--{when}--{audit.fingerprint[:8]}.html" for c, stem in stems.items()}


def name_to_save(page: str, client: str, fingerprint: str) -> str:
    """Return the name that a statement states for itself. It came from a server, so it must be a safe one."""
    found = re.search(r'<code id="file">(statement-[^<]*\.html)</code>', page)
    if found and len(found[1].encode()) < 255 and all(_is_letter(c) or c in f"-.{CUT}" for c in found[1]):
        return found[1]
    return statement_names([client], Audit(fingerprint=_plain(fingerprint)))[client]


def _is_letter(character: str) -> bool:
    """Marks count too: without its vowel signs, a name in Hindi or Thai is another name."""
    return unicodedata.category(character)[0] in "LMN" or character == "_"


def _plain(text: str, *, spell_signs: bool = False) -> str:
    """Put a hyphen for all but letters and digits. With `spell_signs`, A+ becomes A-plus-sign."""

    def other(sign: str) -> str:
        return f" {unicodedata.name(sign, '').lower()} " if spell_signs and sign != " " else " "

    spaced = "".join(c if _is_letter(c) else other(c) for c in unicodedata.normalize("NFC", text))
    return "-".join(spaced.split())


def _shortened(text: str, most_bytes: int) -> str:
    """Cut out the middle, since long names often differ only at their ends."""
    if len(encoded := text.encode()) <= most_bytes:
        return text
    half = most_bytes // 2
    return CUT.join(part.decode(errors="ignore").strip("-") for part in (encoded[:half], encoded[-half:]))


def _unclear(stems: dict[str, str]) -> list[str]:
    """Return the clients whose stem is empty, or another's on a system that ignores case."""
    folded = {c: unicodedata.normalize("NFKC", stem).upper().casefold() for c, stem in stems.items()}
    uses = Counter(folded.values())
    return [client for client, stem in folded.items() if not stem or uses[stem] > 1]
