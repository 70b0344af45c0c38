"""From users' arrays, Datasets and DataLoaders to a federation."""
