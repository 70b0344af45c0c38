"""Write five clients' columns of scikit-learn's breast cancer table (Wolberg, Street and Mangasarian).

The clinic has the diagnosis, two laboratories have the same measurements, and a broker has noise.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer

table = load_breast_cancer(as_frame=True).frame.rename_axis("patient")
table[["score", "rating"]] = np.random.default_rng(0).normal(size=(len(table), 2))
holdings = {
    "clinic": table[["target", "mean texture", "mean symmetry"]],
    "imaging": table[["worst smoothness", "worst concavity"]].sample(frac=0.9, random_state=0),
    "lab-a": table[["worst radius"]],
    "lab-b": table[["worst radius"]].iloc[::-1],
    "broker": table[["score", "rating"]],
}
for name, columns in holdings.items():
    columns.to_csv(f"{name}.csv")
