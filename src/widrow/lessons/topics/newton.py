"""Newton-Raphson: its speed, its failures, its relatives, and its form on a stream."""

import numpy as np
from matplotlib.axes import Axes

import widrow as wd
from widrow.arrays import Floats
from widrow.lessons.page import Page
from widrow.lessons.pictures import BLUE, GREY, INK, ORANGE, legend_below

TITLE = "Newton’s method"
LEAD = "Curvature says how far to step, and the digits double."


def teach(page: Page) -> None:
    _tangents(page)
    _failures(page)
    _three_methods(page)
    _by_row(page)


def _tangents(page: Page) -> None:
    with page.part("Follow the tangent"):
        g = wd.Formula("exp(x) - 2")  # the slope of exp(x) - 2x
        newton = wd.find_root(g, 2.5, guarded=False)
        descent = wd.minimize("exp(x) - 2*x", 2.5, method="gradient", step_size=0.15)

        newton_errors = abs(newton.path.ravel() - np.log(2))
        descent_errors = abs(descent.path.ravel() - np.log(2))
    steps = [int(np.argmax(errors < 1e-6)) for errors in (newton_errors, descent_errors)]
    page.say(
        "To find where *g* is zero, go to where its tangent is. If *g* is the slope of a cost,"
        " that is gradient descent with a step of one over the curvature."
    )
    page.equation(r"x \leftarrow x - g(x)\,/\,g'(x)")
    page.say(
        "Near the root, Newton's method squares its error at each step, where gradient descent"
        f" only scales it. To come within a millionth of {newton.x:.6f} takes Newton {steps[0]}"
        f" steps, and gradient descent {steps[1]}."
    )
    page.record(root=newton.x, newton_errors=newton_errors, descent_errors=descent_errors)
    caption = "Each tangent's zero is the next guess. Linear convergence is straight on these axes."
    with page.figure("tangents", caption) as (left, right):
        _draw_tangents(left, g, newton.path.ravel()[:4], np.linspace(0.2, 2.6, 200))
        left.set(title="g(x) = exp(x) − 2")
        right.semilogy(newton_errors[newton_errors > 1e-15], "o-", label="Newton: quadratic")
        right.semilogy(descent_errors[:21], "^-", label="gradient descent: linear")
        right.set(title="Convergence", xlabel="step", ylabel="distance from the root")
        right.set_xticks(range(0, 21, 5))
        right.legend(loc="lower right")


def _failures(page: Page) -> None:
    with page.part("Where it fails"):
        atan, cos = wd.Formula("atan(x)"), wd.Formula("cos(x)")
        flung = wd.find_root(atan, 1.45, guarded=False).path.ravel()
        edge = wd.find_root("2*x - (1 + x^2)*atan(x)", 1.5).x  # a step from x lands on -x
        root = wd.find_root(atan, 1.45).x

        plain = wd.minimize(cos, 0.5, method="newton", guarded=False)
        guarded = wd.minimize(cos, 0.5, method="newton")
    page.say(
        f"A tangent only knows its neighbourhood. On atan, any start beyond ±{edge:.4f} is flung"
        " further out at each step. And a slope of zero need not be a minimum: on cos, plain Newton"
        f" climbs to the maximum, where the value is {plain.value:g}."
    )
    page.say(
        "So widrow guards the step unless told not to. It shortens one that makes things worse,"
        f" and turns negative curvature round. It then finds the root at {abs(root):.3f} and the"
        f" minimum at {guarded.x[0]:.4f}."
    )
    page.record(edge=edge, flung=flung[:5], plain_end=plain.x[0], guarded_end=guarded.x[0])
    caption = "Plain Newton spirals away from a root, and climbs to a maximum."
    with page.figure("failures", caption) as (left, right):
        _draw_tangents(left, atan, flung[:5], np.linspace(-3.5, 9.5, 400))
        left.set(title="g(x) = atan(x)")
        wd.plot.descent(cos, {"guarded": guarded, "plain": plain}, bounds=[(-1.5, 5)], ax=right)
        right.set(title="f(x) = cos(x)", ylabel="f(x)")


def _three_methods(page: Page) -> None:
    with page.part("Three ways down a curved valley"):
        valley = wd.Formula("(1 - x)^2 + 10*(y - x^2)^2")
        eta = 0.015
        searches = {
            "gradient descent": wd.minimize(valley, [-1.2, 1], method="gradient", step_size=eta),
            "Newton": wd.minimize(valley, [-1.2, 1], method="newton"),
            "BFGS": wd.minimize(valley, [-1.2, 1], method="bfgs"),
        }
    steps = {name: search.iterations for name, search in searches.items()}
    page.equation(r"w \leftarrow w - H^{-1}\,\nabla f")
    page.say(
        "With several weights the curvature is a matrix, the Hessian *H*. BFGS builds an estimate"
        " *B* of its inverse from the gradients alone. After a step *s* that changes the gradient"
        " by *y*, it makes the least change for which *By* = *s*:"
    )
    page.equation(
        r"B \leftarrow (I - \rho\,s y^{\mathsf{T}})\,B\,(I - \rho\,y s^{\mathsf{T}})"
        r" + \rho\,s s^{\mathsf{T}},\qquad \rho = 1/(y^{\mathsf{T}} s)"
    )
    page.say(
        f"The steep walls keep gradient descent to a small step, here {eta}, so"
        f" it crawls along the floor for {steps['gradient descent']:,} steps. Each with a line"
        f" search, Newton takes {steps['Newton']} and BFGS {steps['BFGS']}."
    )
    page.record(steps=steps)
    caption = "The three paths, from the ring to the star; and the cost along each."
    with page.figure("valley", caption, height=4.6) as (left, right):
        wd.plot.descent(valley, searches, bounds=[(-1.6, 1.6), (-0.6, 1.6)], ax=left)
        left.set(title="The paths")
        for (name, search), marker in zip(searches.items(), "o^s", strict=True):
            counts = np.arange(1, len(search.costs))
            right.loglog(counts, search.costs[1:], f"{marker}-", ms=4, markevery=0.05, label=name)
        right.set(title="The costs", xlabel="step", ylabel="f", ylim=(1e-12, 20))
        legend_below(left)


def _by_row(page: Page) -> None:
    with page.part("Newton on a stream"):

        def trial(random):
            X, weights = random.normal(size=(200, 8)), random.normal(size=8)
            return X, X @ weights + random.normal(0, 0.1, 200)

        one_row = wd.learning_curve(wd.Regressor(wd.NLMS(1), standardize=False), trial)
        all_rows = wd.learning_curve(wd.Regressor(wd.RLS(), standardize=False), trial)
    floors = [curve.error[-50:].mean() for curve in (one_row, all_rows)]
    page.say(
        "One row's Hessian *xx*ᵀ has no inverse. Its pseudo-inverse gives normalised LMS, which"
        " fits each row exactly, noise and all. Summing the Hessians of all rows so far gives"
        " recursive least squares."
    )
    page.equation(
        r"w \leftarrow w + \dfrac{e\,x}{\Vert x\Vert^2},\qquad"
        r" w \leftarrow w + (\Sigma\, x x^{\mathsf{T}})^{-1}\, e\,x"
    )
    page.say(
        f"The first settles at a squared error of {floors[0]:.4f}. RLS is exact after every row,"
        f" and settles at {floors[1]:.4f}, next to the noise itself."
    )
    page.record(nlms_error=floors[0], rls_error=floors[1])
    caption = (
        f"The error on each next row, over {one_row.trials} trials. RLS peaks where it has as many"
        " rows as weights, and so fits their noise exactly."
    )
    with page.figure("by-row", caption, panels=1) as (ax,):
        wd.plot.learning_curve({"one row: NLMS(1)": one_row, "all rows: RLS": all_rows}, ax=ax)
        ax.axhline(0.1**2, color=GREY, linestyle="--", linewidth=1.2, label="the noise")
        ax.legend()


def _draw_tangents(ax: Axes, g: wd.Formula, guesses: Floats, x: Floats) -> None:
    ax.axhline(0, color=GREY, linewidth=1)
    ax.plot(x, g([x]), color=INK, label="g")
    heights = g([guesses])
    ax.vlines(guesses, 0, heights, color=GREY, linestyle=":", linewidth=1.2)
    tangents = [guesses[:-1], guesses[1:]], [heights[:-1], np.zeros(len(guesses) - 1)]
    ax.plot(*tangents, color=ORANGE, linewidth=1.4)[0].set_label("tangents")
    ax.plot(guesses, heights, "o", color=BLUE, label="guesses")
    for k, point in enumerate(zip(guesses, heights, strict=True)):
        offset = (-3, 8) if point[1] > 0 else (0, -18)
        ax.annotate(str(k), point, offset, textcoords="offset points", color=BLUE, ha="center")
    ax.set(xlabel="x", ylabel="g(x)")
    ax.margins(y=0.1)
    ax.legend(loc="best")
