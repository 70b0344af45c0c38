"""The methods by name.

A method is a function whose first parameter is `game` or, for gradient reuse, `history`. It is also given
`budget`, `rng` and `metric` if it has parameters of those names. Its other keyword-only parameters, which
have defaults, are the options that users can set.
"""

# Imported only when wanted, which keeps `flce --help` quick.
METHODS = {
    "random": "flce.estimators.simple:random_shares",
    "individual": "flce.estimators.simple:individual",
    "leave-one-out": "flce.estimators.simple:leave_one_out",
    "shapley": "flce.estimators.semivalues:shapley",
    "banzhaf": "flce.estimators.semivalues:banzhaf",
    "least-core": "flce.estimators.least_core:least_core",
    "nucleolus": "flce.estimators.least_core:nucleolus",
    "tmc-shapley": "flce.estimators.sampling.permutations:tmc_shapley",
    "structured-shapley": "flce.estimators.sampling.structured:structured_shapley",
    "guided-shapley": "flce.estimators.sampling.guided:guided_shapley",
    "mc-least-core": "flce.estimators.sampling.least_core:mc_least_core",
    "subsampled-shapley": "flce.estimators.sampling.subsampled:subsampled_shapley",
    "one-round": "flce.estimators.reuse.one_round:one_round",
    "multi-round": "flce.estimators.reuse.multi_round:multi_round",
    "gtg-shapley": "flce.estimators.reuse.gtg:gtg_shapley",
    "surrogate-shapley": "flce.estimators.surrogate.shapley:surrogate_shapley",
    "surrogate-least-core": "flce.estimators.surrogate.least_core:surrogate_least_core",
}
