"""In-Run Shapley (Wang et al., 2025), with clients' updates in the place of rows' gradients."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flce.estimators.estimate import Estimate
from flce.estimators.rounds import Rounds
from flce.estimators.traits import method


@method(
    "in-run-shapley",
    description="a client’s part in the fall of the test loss, as each round’s gradient predicts it",
    baseline=True,
)
def in_run_shapley(rounds: Rounds, *, order: Annotated[int, Field(ge=1, le=2)] = 2) -> Estimate:
    """Return Σₜ −pᵢdᵢ · (g + H·D / 2), with D = Σⱼ pⱼdⱼ, and the test loss's gradient g and Hessian H.

    That is the exact Shapley value of the quadratic approximation of what Σ pⱼdⱼ over a coalition takes off
    the loss. The first order leaves out H. The cost does not depend on the number of clients.
    """
    by_round = np.zeros((len(rounds), len(rounds.clients)))
    for row, round_ in enumerate(rounds):
        steps = round_.start.new_tensor(round_.weights)[:, None] * round_.updates
        slope = rounds.gradient(round_.start)
        if order == 2:
            slope = slope + rounds.gradient(round_.start, along=steps.sum(dim=0)) / 2
        by_round[row] = -(rounds.learnt(steps) @ rounds.learnt(slope)).cpu().numpy()
    return Estimate(by_round.sum(axis=0), by_round=by_round)
