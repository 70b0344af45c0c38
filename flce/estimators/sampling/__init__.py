"""Methods that evaluate a sample of the coalitions, within a budget (Chen et al., section 5.1)."""
