"""What sites and the server share: the format of a summary, and the plan that sites may agree on."""
