"""An adaptive filter: noise cancelling and a line enhancer, with fixed steps beside `Auto`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import widrow as wd
from widrow.arrays import Floats
from widrow.lessons.page import Page
from widrow.lessons.pictures import BLUE, GREEN, GREY, INK, ORANGE, legend_below

TITLE = "An adaptive filter"
LEAD = "Feed a neuron the last few samples of a signal, and its error is the signal that you want."
_COLOURS = ORANGE, GREEN, BLUE


def teach(page: Page) -> None:
    with page.part("Cancelling noise"):
        random, n = np.random.default_rng(13), np.arange(12_000)
        wanted, x = np.sin(2 * np.pi * n / 20), random.normal(0, 3, len(n))
        paths = random.normal(size=(2, 16)) / 4  # from the noise to the microphone
        first, second = (np.convolve(x, path)[: len(n)] for path in paths)
        d = wanted + np.where(n < 6000, first, second)  # half way, the path changes

        rules = {"large step": wd.NLMS(0.5), "small step": wd.NLMS(0.01), "Auto": wd.Auto()}
        left = {
            name: wd.Filter(16, rule).learn(x, d).error - wanted for name, rule in rules.items()
        }
    settled = {name: _decibels(rest[5000:6000]) for name, rest in left.items()}
    changed = {name: _decibels(rest[6500:7000]) for name, rest in left.items()}
    page.say(
        "One microphone hears a tone under noise, and another hears the noise *x* alone. A neuron"
        " on the last 16 samples of *x* predicts the first microphone. It can only predict the"
        " noise, so its error is the tone."
    )
    page.equation(
        r"e_n = d_n - \Sigma_k\, w_k\,x_{n-k},\qquad"
        r" w \leftarrow w + \mu\,\dfrac{e\,x}{\Vert x\Vert^2}"
    )
    page.say(
        "To the weights, the tone is noise that shakes them. So the large step leaves"
        f" {settled['large step']:.0f} dB of noise where the small one leaves"
        f" {settled['small step']:.0f} dB. But soon after the path changes, the small step is still"
        f" at {changed['small step']:.0f} dB. `Auto` runs both kinds of step side by side, and"
        f" follows whichever has lately been better: it has {settled['Auto']:.0f} dB before the"
        f" change, and {changed['Auto']:.0f} dB soon after."
    )
    page.record(noise_left={"settled": settled, "after the change": changed})
    caption = (
        "The microphone, and what the filter leaves of it; and the noise left under each rule."
    )
    with page.figure("cancelling", caption) as (wave, curves):
        _draw_waves(wave, n[5900:6000], d, wanted + left["Auto"], wanted, "Auto's error")
        _draw_powers(curves, left, "noise left, in dB")
        legend_below(wave, curves)

    with page.part("A line enhancer"):
        noise = random.normal(0, 0.7, len(n))
        d = wanted + noise
        earlier = np.append(0, d[:-1])  # the input is the target itself, a sample late

        outputs = {name: wd.Filter(32, r).learn(earlier, d).prediction for name, r in rules.items()}
    gains = {name: _decibels(noise) - _decibels((y - wanted)[6000:]) for name, y in outputs.items()}
    page.say(
        "With no second microphone, predict the signal from its own past. White noise can't be"
        " predicted and a tone can, so now the output is what we want."
    )
    page.equation(r"y_n = \Sigma_k\, w_k\,d_{n-1-k}")
    page.say(
        f"The large step lowers the noise by {gains['large step']:.1f} dB, and the small one by"
        f" {gains['small step']:.1f} dB. `Auto` reaches {gains['Auto']:.1f} dB without being told"
        " which step this job needs."
    )
    page.record(enhancement=gains)
    caption = "The noisy tone, and the filter's prediction of it; and the noise left in that."
    with page.figure("enhancer", caption) as (wave, curves):
        _draw_waves(wave, n[-100:], d, outputs["Auto"], wanted, "Auto's output")
        _draw_powers(curves, {name: y - wanted for name, y in outputs.items()}, "noise left, in dB")
        legend_below(wave, curves)


def _decibels(samples: Floats) -> Any:
    return 10 * np.log10(np.mean(samples**2, axis=-1))


def _draw_waves(ax: Axes, n: Any, heard: Floats, result: Floats, wanted: Floats, name: str) -> None:
    ax.plot(n, heard[n], color=GREY, linewidth=1, label="heard")
    ax.plot(n, wanted[n], "--", color=INK, linewidth=1.2, label="the tone")
    ax.plot(n, result[n], color=BLUE)
    ax.set(title=name, xlabel="sample", ylabel="value")


def _draw_powers(ax: Axes, rests: dict[str, Floats], label: str) -> None:
    for (name, rest), colour, dashes in zip(rests.items(), _COLOURS, (":", "--", "-"), strict=True):
        stretches = rest.reshape(-1, 100)
        ax.plot(100 * np.arange(len(stretches)), _decibels(stretches), dashes, c=colour, label=name)
    ax.set(title="Three rules", xlabel="sample", ylabel=label)
