"""Train three clients, one of them on flipped labels, and save their models as another framework would."""

from pathlib import Path

import numpy as np
import torch

torch.manual_seed(0)
rows = {"north": 300, "south": 200, "faulty": 100, "test": 1000}
features = {name: torch.randn(count, 5) for name, count in rows.items()}
targets = {name: ((x.sum(dim=1) > 0) != (name == "faulty")).float() for name, x in features.items()}
np.savez("test.npz", features=features.pop("test"), targets=targets.pop("test"))

model = torch.nn.Linear(5, 1)
shared = {key: array.clone() for key, array in model.state_dict().items()}
Path("checkpoints").mkdir()
torch.save(shared, "checkpoints/initial.pt")
for number in range(1, 13):
    Path(f"checkpoints/round_{number}").mkdir()
    mean = dict.fromkeys(shared, 0)
    for name, x in features.items():
        model.load_state_dict(shared)
        model.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], targets[name]).backward()
        local = {key: (array - array.grad).detach() for key, array in model.named_parameters()}
        torch.save({"state_dict": local, "num_examples": len(x)}, f"checkpoints/round_{number}/{name}.pt")
        mean = {key: mean[key] + local[key] * len(x) / 600 for key in mean}
    shared = mean
