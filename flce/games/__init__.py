"""Games: the utility of any coalition of clients."""
