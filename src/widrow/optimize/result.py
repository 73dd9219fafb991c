"""What an optimiser returns."""

from dataclasses import dataclass, field

from widrow.compiled import Floats


@dataclass(frozen=True, eq=False)
class Result:
    """Where a search ended, and why.

    For a model's `fit`, a point is the bias and then the weights, an iteration is an epoch
    or a Newton step, and a cost is the mean loss of the rows plus any penalty.
    """

    x: Floats
    value: float
    converged: bool
    message: str
    iterations: int
    evaluations: int
    costs: Floats = field(repr=False)
    """The cost after each iteration."""
    path: Floats = field(repr=False)
    """The point after each iteration. `fit` keeps only the last unless `history` is set."""
