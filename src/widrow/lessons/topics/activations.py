"""The step and the sigmoid, and where the delta rule is most sensitive."""

import numpy as np

import widrow as wd
from widrow.lessons.page import Page
from widrow.lessons.pictures import BLUE, GREY, INK, ORANGE, RED

TITLE = "Activations"
LEAD = "A neuron decides with a step, but learns through a slope."


def teach(page: Page) -> None:
    with page.part("The step and the sigmoid"):
        step = wd.Step()
        sigmoids = [wd.Sigmoid(slope=a) for a in (0.5, 1, 4)]

        outputs = [phi(1.0) for phi in sigmoids]
        peaks = [phi.derivative(0.0) for phi in sigmoids]
    page.say(
        "A neuron's output is *φ*(*v*), where *v* = *w*·*x* + *b*. The step is flat on both sides,"
        " so it has no gradient to follow. The sigmoid is a smooth step of steepness *a*."
    )
    page.equation(
        r"\varphi(v) = \dfrac{1}{1 + e^{-av}},\qquad \varphi' = a\,\varphi\,(1 - \varphi)"
    )
    page.say(
        f"At *v* = 1 these three give {outputs[0]:.2f}, {outputs[1]:.2f} and {outputs[2]:.2f}, ever"
        f" nearer the step's {step(1.0):g}. Their slopes peak at *v* = 0, at {peaks[0]:g},"
        f" {peaks[1]:g} and {peaks[2]:g}."
    )
    page.record(outputs_at_one=outputs, peak_slopes=peaks)
    caption = "The steeper the sigmoid, the narrower the band in which it has a slope."
    with page.figure("sigmoids", caption) as (left, right):
        named = {f"sigmoid, a = {phi.slope:g}": phi for phi in sigmoids}
        wd.plot.activation(named | {"step": step}, ax=left).set(title="The output")
        wd.plot.activation(named, derivative=True, ax=right).set(title="Its slope")

    with page.part("Where a row teaches most"):
        phi = wd.Sigmoid()

        def push(v):  # on a row whose target is 1
            return (1 - phi(v)) * phi.derivative(v)

        strongest = wd.minimize(lambda v: -push(v[0]), 0).x[0]
        saturated = -8
    page.say(
        "The weights reach a row's cost *E* = ½*e*² through the score, the output and the error."
        " The chain rule multiplies the slopes of those links:"
    )
    page.equation(
        r"\dfrac{\partial E}{\partial w} = \dfrac{\partial E}{\partial e}\,"
        r"\dfrac{\partial e}{\partial y}\,\dfrac{\partial y}{\partial v}\,"
        r"\dfrac{\partial v}{\partial w} = e \cdot (-1) \cdot \varphi'(v) \cdot x"
    )
    page.say("A step against that gradient is the delta rule, which is LMS through an activation:")
    page.equation(r"w \leftarrow w + \eta\,e\,\varphi'(v)\,x")
    page.say(
        "The slope makes it most sensitive near the boundary. With the error, the push is greatest"
        f" just on the wrong side, at *v* = {strongest:.3f}. A row at *v* = {saturated} is badly"
        f" wrong, yet pushes {push(strongest) / push(saturated):.0f} times less. The neuron is"
        " saturated there, which lesson 10 comes back to."
    )
    page.record(strongest_at=strongest, push=push(strongest), saturated_push=push(saturated))
    caption = "For a target of 1: the two factors of the update, and their product."
    with page.figure("sensitivity", caption) as (left, right):
        v = np.linspace(-9, 9, 400)
        left.plot(v, 1 - phi(v), color=BLUE, label="error e = 1 − φ(v)")
        left.plot(v, phi.derivative(v), "--", color=ORANGE, label="slope φ′(v)")
        left.set(title="Two factors", xlabel="score v", ylabel="factor")
        left.legend()
        right.plot(v, push(v), color=INK)
        right.fill_between(v, push(v), color=BLUE, alpha=0.1)
        right.plot(strongest, push(strongest), "o", color=RED, markersize=8, label="strongest")
        right.plot(saturated, push(saturated), "s", color=GREY, markersize=8, label="saturated")
        right.set(title="The push", xlabel="score v", ylabel="e·φ′(v)")
        right.legend()
