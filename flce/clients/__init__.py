"""The clients' data as a valuation sees it, and how its work is scheduled."""
