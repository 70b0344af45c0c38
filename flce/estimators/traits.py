"""What a method says about itself. Everything that flce knows about a method is declared beside its code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

Scheme = Literal["shapley", "banzhaf", "least-core", "nucleolus"]
Function = TypeVar("Function", bound=Callable[..., Any])

SHAPLEY = "what a client adds to the score, on average over the orders in which the clients could have joined"
SHAPLEY_ESTIMATE = f"an estimate of the Shapley value: {SHAPLEY}"
CORE = "the split that leaves any group of clients the least reason to break away"
CORE_ESTIMATE = f"an estimate of the least core: {CORE}"


@dataclass(frozen=True)
class Traits:
    name: str | None = None
    description: str = ""
    scheme: Scheme | None = None
    enumerates: bool = False
    linear: bool = False
    reads_profiles: bool = False
    reads_rows: bool = False
    needs_test: bool = True
    baseline: bool = False
    cuts_shards: bool = False
    """Whether its game is among equal shards of the clients' rows. This is not offered to plug-ins."""


def method(
    name: str | None = None,
    *,
    description: str = "",
    scheme: Scheme | None = None,
    enumerates: bool = False,
    linear: bool = False,
    reads_profiles: bool = False,
    reads_rows: bool = False,
    needs_test: bool = True,
    baseline: bool = False,
) -> Callable[[Function], Function]:
    """Declare a method's traits, as a decorator. A plain function is a method too.

    Args:
        name: What results call it when it is passed as a function. By default, the function's name.
        description: The report shows "It is <description>." to those who are paid by it.
        scheme: What it computes or estimates, if that is a scheme that `check_method` has answers for.
        enumerates: Whether it asks for every coalition, which rules it out for many clients.
        linear: Whether contributions are weighted sums of utilities. They are then verified to 12 digits.
        reads_profiles: Whether it reads `game.profiles`, which a result then keeps for verification.
        reads_rows: Whether it runs models on the clients' own rows, which must then be pooled.
        needs_test: Whether its contributions rest on scores, and so by default on a test set.
        baseline: Whether it is there only to be compared with. `flce compare` runs it only if it is named.
    """
    traits = Traits(
        name, description, scheme, enumerates, linear, reads_profiles, reads_rows, needs_test, baseline
    )

    def declare(function: Function) -> Function:
        vars(function)["flce_traits"] = traits
        return function

    return declare


def among_shards(function: Function) -> Function:
    """Declare, above `@method`, that flce cuts the rows into shards for it, and adds their values up."""
    vars(function)["flce_traits"] = replace(traits_of(function), cuts_shards=True)
    return function


def traits_of(function: Callable[..., Any]) -> Traits:
    """Return a method's traits. If it declares none, assume that it reads the clients' profiles."""
    return getattr(function, "flce_traits", Traits(reads_profiles=True))
