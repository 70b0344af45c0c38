"""Who belongs to a consortium, and how each side knows the other: invitations, keys and certificates."""
