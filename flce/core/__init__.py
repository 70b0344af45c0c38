"""What every other package builds on: games, valuations, errors, settings and the lookup of plug-ins."""
