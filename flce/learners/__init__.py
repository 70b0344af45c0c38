"""How a coalition's model is made from its clients' data. `learner.py` says how to add a way."""
