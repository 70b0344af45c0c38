"""Test sets, which score outputs: the server's own, or the one that the clients hold between them."""
