"""Write a table of invented patients for each of four clinics. One clinic mixes up many of its outcomes."""

import numpy as np
import pandas as pd

ROWS = {"north": 900, "south": 500, "east": 150, "west": 500}
rng = np.random.default_rng(0)
for clinic, count in ROWS.items():
    age, dose = rng.integers(25, 90, count), rng.uniform(5, 40, count).round(1)
    smoker, markers = rng.random(count) < 0.3, rng.normal(size=(count, 6)).round(2)
    score = (57 - age) / 15 + (dose - 22) / 8 - smoker + markers @ [1, -1, 0.7, -0.7, 0.4, 0.4]
    recovered = score + rng.logistic(size=count) / 2 > 0
    if clinic == "west":
        recovered ^= rng.random(count) < 0.4
    table = pd.DataFrame({"age": age, "dose": dose, "smoker": np.where(smoker, "yes", "no")})
    table[[f"marker_{number}" for number in range(1, 7)]] = markers
    table.assign(outcome=np.where(recovered, "recovered", "ill")).to_csv(f"{clinic}.csv", index=False)
