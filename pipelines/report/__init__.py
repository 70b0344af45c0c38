"""The page for those who are paid, the members' statements, and the files that hold them."""
