"""From a table's columns to float32 features, and the stored description of that step."""
