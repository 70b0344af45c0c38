"""From a table's columns to float32 features: fitting an encoding, applying it, and using a saved one."""
