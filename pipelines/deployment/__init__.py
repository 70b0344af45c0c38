"""A live federation on Flower: the operator's app, and a site's command."""
