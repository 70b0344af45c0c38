"""A hospital. The line marked `flce` is all that it adds."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from heart.task import Net, fit, load

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    torch.manual_seed(message.content["config"]["server-round"])
    features, targets = load(context.node_config["data"])
    model = Net(features.shape[1])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    fit(model, features, targets)

    reply = RecordDict()
    reply["arrays"] = ArrayRecord(model.state_dict())
    reply["metrics"] = MetricRecord({"num-examples": len(targets)})
    reply["flce"] = ConfigRecord({"client-name": context.node_config["name"]})  # flce
    return Message(reply, reply_to=message)
