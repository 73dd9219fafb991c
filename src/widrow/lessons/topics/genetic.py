"""A genetic search leaves the local minimum that traps Newton and BFGS."""

import numpy as np

import widrow as wd
from widrow.lessons.page import Page
from widrow.lessons.pictures import GREY, legend_below

TITLE = "Out of a local minimum"
LEAD = "Slopes lead into a hollow, and stay there. A population can find the deepest."


def teach(page: Page) -> None:
    with page.part("A genetic search"):
        phi = wd.Activation("sin(v)")
        random = np.random.default_rng(11)
        x = random.uniform(-3, 3, 80)
        d = phi(2.5 * x + 0.5) + random.normal(0, 0.15, 80)

        def cost(point):  # the weight, then the bias
            return np.mean((d - phi(point[0] * x + point[1])) ** 2) / 2

        start, bounds = [4.7, -1.2], [(1, 6), (-4, 3)]
        searches = {
            "Newton": wd.minimize(cost, start, bounds=bounds, method="newton"),
            "BFGS": wd.minimize(cost, start, bounds=bounds, method="bfgs"),
            "genetic": wd.minimize(cost, start, bounds=bounds, method="genetic"),
        }
    newton, bfgs, genetic = searches.values()
    page.equation(r"y = \varphi(wx + b),\qquad \varphi = \sin")
    page.say(
        "Through an activation that rises and falls, the cost has many hollows. Newton and BFGS"
        f" both settle in a shallow one, at a cost of {newton.value:.3f}."
        " The slope there is zero, so they have no reason to leave."
    )
    page.say(
        "A genetic search keeps a population of weights, mixes and mutates them, and lets the"
        f" better ones survive. It reaches {genetic.value:.3f}, at *w* = {genetic.x[0]:.2f} and"
        f" *b* = {genetic.x[1]:.2f}. The price is {genetic.evaluations:,} evaluations of the cost,"
        f" against {bfgs.evaluations} for BFGS."
    )
    fields = "x", "value", "evaluations"
    page.record(**{name: {k: getattr(s, k) for k in fields} for name, s in searches.items()})
    caption = (
        "The cost, darker where it is lower, with each search's path to its star; the genetic one"
        " joins the best point of each generation. Beside it, the neurons that they end with."
    )
    with page.figure("genetic", caption, height=4.8) as (left, right):
        wd.plot.descent(cost, searches, bounds=bounds, ax=left)
        left.set(title="The searches", xlabel="weight w", ylabel="bias b")
        right.plot(x, d, "o", color=GREY, markersize=4, label="data")
        along = np.linspace(-3, 3, 300)
        for search, dashes in zip(searches.values(), ("-", "--", "-"), strict=True):
            right.plot(along, phi(search.x[0] * along + search.x[1]), dashes)
        right.set(title="What they found", xlabel="input x", ylabel="target d")
        legend_below(left, right)
