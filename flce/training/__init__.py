"""How a model is trained: its settings, its minibatches and the server's strategies."""
