"""What a coalition is worth: the choice of a utility, and those that are no test metric."""
