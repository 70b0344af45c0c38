"""A valuation for those who are paid by it: the page, its spreadsheets, and their verification."""
