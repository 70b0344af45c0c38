"""The server. The two lines marked `flce` are all that it adds."""

import torch
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from flce.flower import record  # flce
from heart.task import Net, load

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    torch.manual_seed(0)
    features, targets = load(config["test"])
    model = Net(features.shape[1])

    hospitals = config["hospitals"]
    strategy = FedAvg(min_train_nodes=hospitals, min_available_nodes=hospitals, fraction_evaluate=0.0)
    strategy = record(strategy, config["recording"], test=(features, targets))  # flce
    strategy.start(grid, ArrayRecord(model.state_dict()), num_rounds=config["rounds"])
