# What `mlflow run` values when it is told nothing else.
dataset: tictactoe
