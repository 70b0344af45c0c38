"""From a source, a utility and a method to a valuation."""
