"""The same encoding without pooling: each site describes its table, and the server merges descriptions."""
