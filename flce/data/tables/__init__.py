"""From users' tables, or a built-in data set, to a federation."""
