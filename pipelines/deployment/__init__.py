"""A live valuation over the network: the operator's command, a site's, and the plan between them."""
