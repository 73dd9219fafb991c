"""A line by least squares, and its cost."""

import numpy as np

import widrow as wd
from widrow.lessons.page import Page
from widrow.lessons.pictures import BLUE, GREY, INK, ORANGE, RED

TITLE = "Least squares"
LEAD = "The best line is the one at the bottom of a bowl."


def teach(page: Page) -> None:
    with page.part("A line and its residuals"):
        random = np.random.default_rng(1)
        x = random.uniform(-5, 5, 30)
        d = 1.5 * x + 2 + random.normal(0, 2, 30)  # the targets: a line, and noise

        model = wd.Regressor().fit(x, d)
        w, b = model.weights[0], model.bias
        residuals = d - model.predict(x)

        by_formula = np.sum((x - x.mean()) * (d - d.mean())) / np.sum((x - x.mean()) ** 2)
    page.say(
        "A line *y* = *wx* + *b* misses each target *d* by a residual *e* = *d* − *y*. Least"
        " squares picks the line whose squared residuals have the least sum."
    )
    page.equation(
        r"w = \dfrac{\sum (x-\bar x)(d-\bar d)}{\sum (x-\bar x)^2},\qquad b = \bar d - w\bar x"
    )
    page.say(
        f"On these {len(x)} points the model finds *w* = {w:.4f} and *b* = {b:.4f}, and the formula"
        f" gives *w* = {by_formula:.4f}. No trend is left in the residuals."
    )
    page.record(weight=w, bias=b, weight_by_formula=by_formula)
    caption = "The fitted line, with each point's residual; and the residuals alone."
    with page.figure("line", caption) as (left, right):
        left.plot(x, d, "o", color=BLUE, label="data", zorder=3)
        left.plot([-5, 5], model.predict([-5, 5]), color=RED, label="fitted line")
        left.vlines(x, d - residuals, d, color=GREY, linewidth=1.2, label="residuals")
        left.set(title=f"y = {w:.2f}x + {b:.2f}", xlabel="input x", ylabel="target d")
        left.legend()
        right.axhline(0, color=RED)
        right.vlines(x, 0, residuals, color=GREY, linewidth=1.2)
        right.plot(x, residuals, "o", color=BLUE)
        right.set(title="What the line leaves", xlabel="input x", ylabel="residual e")

    with page.part("The normal equations"):
        X = np.column_stack([np.ones(len(x)), x])  # a column of ones carries the bias
        solution = np.linalg.solve(X.T @ X, X.T @ d)
        overlaps = X.T @ (d - X @ solution)
    page.say(
        "With any number of inputs, stack the rows into a matrix *X*, whose first column is all"
        " ones, and count the bias among the weights. At the best weights, no column has anything"
        " left in common with the residuals:"
    )
    page.equation(r"X^{\mathsf{T}}(d - Xw) = 0,\qquad w = (X^{\mathsf{T}}X)^{-1}X^{\mathsf{T}}d")
    page.say(
        f"These give the same line, *b* = {solution[0]:.4f} and *w* = {solution[1]:.4f}. Forming"
        " *X*ᵀ*X* doubles the digits that nearly dependent columns cost, so widrow factors *X*"
        " itself instead."
    )
    page.record(normal_equations=solution, overlaps=overlaps)

    with page.part("The cost and its tangent"):

        def cost(w):
            return np.mean((d - (w * x + b)) ** 2) / 2

        def slope(w):
            return -np.mean((d - (w * x + b)) * x)

        guess = 3.0
        lowest = wd.find_root(slope, guess).x
    page.say("Hold the bias, and the cost is a parabola in the weight. Its slope is:")
    page.equation(
        r"E = \frac{1}{2}\,\mathrm{mean}(e^2),\qquad \dfrac{dE}{dw} = -\mathrm{mean}(e\,x)"
    )
    page.say(
        f"At a guess of *w* = {guess:g} the slope is {slope(guess):.2f}, so downhill is to the"
        f" left. It is zero at *w* = {lowest:.4f}, the least-squares weight. The lessons that"
        " follow are ways to reach that point."
    )
    page.record(slope_at_guess=slope(guess), lowest=lowest)
    caption = "A guess and the best line; and where each of them lies on the cost."
    with page.figure("cost", caption) as (left, right):
        ends, ws = np.array([-5, 5]), np.linspace(lowest - 2.4, lowest + 2.4, 200)
        left.plot(x, d, "o", color=BLUE, label="data")
        left.plot(ends, guess * ends + b, "--", color=ORANGE, label=f"guess, w = {guess:g}")
        left.plot(ends, lowest * ends + b, color=RED, label=f"best, w = {lowest:.2f}")
        left.set(title="Two lines", xlabel="input x", ylabel="target d")
        left.legend()
        near = guess + np.array([-0.8, 0.8])
        tangent = cost(guess) + slope(guess) * (near - guess)
        right.plot(ws, list(map(cost, ws)), color=INK, label="cost")
        right.plot(near, tangent, "--", color=ORANGE, label=f"tangent, slope {slope(guess):.1f}")
        right.plot(guess, cost(guess), "s", color=ORANGE, markersize=8)
        right.plot(lowest, cost(lowest), "*", color=RED, markersize=15, label="minimum")
        right.set(title="Their costs", xlabel="weight w", ylabel="cost E")
        right.legend(loc="upper center")
