"""Valuing sites from one file of sums each. A `site` writes its `file`, and the `server` values them all."""
