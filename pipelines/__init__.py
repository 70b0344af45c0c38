"""What users run: the commands and their terminal output and figures."""
