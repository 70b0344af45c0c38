"""How close the surrogate estimators come to exact answers, beside other estimators."""
