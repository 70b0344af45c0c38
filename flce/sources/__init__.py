"""What is valued: clients and a learner, a recording, or given utilities."""
