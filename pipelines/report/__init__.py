"""A valuation for those who are paid by it: flags, payouts, the page and its spreadsheets."""
