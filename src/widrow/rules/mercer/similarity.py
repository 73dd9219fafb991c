"""The kernel functions: how alike two rows are, from their dot product and their distance."""

from dataclasses import dataclass

from widrow.arrays import Floats
from widrow.jit import Record, inline
from widrow.jit.math import decay


class Similarity(Record):
    """Base of the kernel functions."""

    def uses(self) -> tuple[bool, bool]:
        """Whether `apply` reads the dot products, and whether the squared distances."""
        raise NotImplementedError

    def apply(self, gamma: float, dots: Floats, squares: Floats, out: Floats) -> None:
        """Write the kernel's value for each pair of rows."""
        raise NotImplementedError


@dataclass(frozen=True)
class Named(Similarity):
    """(gamma·dot + coef0)^degree, or for degree 0 exp(-gamma·distance²). Both compile as one."""

    degree: int = 0
    coef0: float = 0.0

    @inline
    def uses(self) -> tuple[bool, bool]:
        return self.degree > 0, self.degree == 0

    @inline
    def apply(self, gamma: float, dots: Floats, squares: Floats, out: Floats) -> None:
        if self.degree == 0:
            for i in range(len(out)):
                out[i] = decay(gamma * squares[i])
            return
        out[:] = 1.0
        for _ in range(self.degree):
            for i in range(len(out)):
                out[i] *= gamma * dots[i] + self.coef0
