"""The rounds of one training, and the models that can be rebuilt from them."""
