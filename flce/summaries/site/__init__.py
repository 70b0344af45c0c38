"""From a site's table to its summary: exact sums of protected rows, or sums with a guarantee."""
