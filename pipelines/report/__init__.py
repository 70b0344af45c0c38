"""The page for those who are paid, the clients' statements, and the files that hold them."""
