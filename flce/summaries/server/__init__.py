"""From the sites' summaries to clients whose coalitions each have a linear model."""
