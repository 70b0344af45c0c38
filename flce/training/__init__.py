"""How a model is trained: its settings, its minibatches, the server's strategies and the test metrics."""
