"""What users run: the pipelines, which return data, and the commands and Python calls that start them."""
