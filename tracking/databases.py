"""Addresses of SQL databases, in which MLflow keeps runs and Optuna keeps studies."""

from pathlib import Path


def sqlite_uri(path: Path) -> str:
    """Return a file's address. SQLAlchemy escapes the characters that it will later decode."""
    from sqlalchemy import URL

    return URL.create("sqlite", database=path.absolute().as_posix()).render_as_string()


def sqlite_path(uri: str) -> Path | None:
    """Return the file that SQLAlchemy opens for an address, or None if it is not SQLite's."""
    if not uri.startswith("sqlite:///"):
        return None
    from sqlalchemy import make_url

    return Path(make_url(uri).database or "").absolute()


def missing_driver(error: ImportError) -> str:
    """Say what to install. The message has no full stop, so that it can go on with another remedy."""
    return (
        f"its driver is missing ({error}). Install that package, or name a driver that you have in the "
        "address (as in postgresql+psycopg2://HOST/DATABASE)"
    )
