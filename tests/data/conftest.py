import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def patients():
    """A clean table of three sites, with numbers, categories and missing values of both kinds."""
    rng, rows = np.random.default_rng(0), 60
    return pd.DataFrame(
        {
            "site": np.repeat(["North", "South", "Zürich"], [30, 20, 10]),
            "age": rng.integers(20, 80, rows),
            "income": rng.uniform(900, 9000, rows).round(2),
            "body mass": np.where(np.arange(rows) % 7 == 3, np.nan, rng.normal(25, 3, rows).round(1)),
            "city": rng.choice(["Paris", "New York", "Lyon, Rhône", None], rows),
            "smoker": rng.random(rows) < 0.5,
            "outcome": rng.choice(["yes", "no"], rows),
        }
    )
