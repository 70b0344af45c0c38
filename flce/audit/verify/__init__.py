"""Recomputing a valuation from its record, and from its source."""
