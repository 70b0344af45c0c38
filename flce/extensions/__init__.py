"""Rare features, a package each. They build on the rest of flce, which never imports them."""
