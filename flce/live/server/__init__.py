"""The server's side of a live federation."""
