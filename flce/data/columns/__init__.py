"""What each column of a table holds, and what it tells about the rows."""
