"""A site's side of a live federation."""
