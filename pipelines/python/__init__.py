"""The pipelines as Python calls, and the objects that they return."""
