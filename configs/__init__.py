"""Settings as data: data sets, search spaces and studies."""
