"""From one neuron to `Auto`: a basis, hidden layers, replay and a mixer, added one at a time."""

import numpy as np
from matplotlib.axes import Axes

import widrow as wd
from widrow.arrays import Floats
from widrow.lessons.page import Page
from widrow.lessons.pictures import BLUE, INK, RED, legend_below

TITLE = "From one neuron to Auto"
LEAD = "Predict a stream that is neither linear nor steady, and add one part for each failure."


def teach(page: Page) -> None:
    with page.part("One neuron"):
        random, hours = np.random.default_rng(0), np.arange(4_000)
        hour, is_workday = hours % 24, hours // 24 % 7 < 5
        rain = random.lognormal(0, 1.5, len(hours))  # mostly little, and sometimes a flood
        commuters = np.exp(-((hour - 8) ** 2) / 3) + np.exp(-((hour - 17) ** 2) / 4)
        strollers = np.exp(-((hour - 13) ** 2) / 18)
        fashion = np.cumsum(random.normal(0, 1.5, len(hours)))  # in no column
        y = 200 * np.where(is_workday, commuters, strollers) / (1 + rain / 4) + 150 + fashion
        y += random.normal(0, 5, len(hours))
        X = np.column_stack([hour, is_workday, rain])

        def rmse(predictions):  # over the second half, each row predicted before it is learned
            return np.sqrt(np.mean((y - predictions)[2_000:] ** 2))

        neuron = wd.Regressor().learn(X, y).prediction
    page.say(
        "A town hires out bicycles by the hour. Workdays have two rush hours and weekends have"
        " one, rain thins them out, and a fashion that no column records comes and goes. The noise"
        f" alone would give an error of 5. One neuron's is {rmse(neuron):.1f}, though least squares"
        " gives it the best weights that there are: no straight line has two peaks."
    )

    with page.part("A basis for each column"):

        def hats(column, count):  # each rises to 1 at one quantile, and is 0 at the others
            knots = np.quantile(column[:240], np.linspace(0, 1, count))
            return np.column_stack([np.interp(column, knots, peak) for peak in np.eye(count)])

        Z = np.column_stack([hats(hour, 24), is_workday, hats(rain, 6)])
        basis = wd.Regressor(wd.RLS(l2=1)).learn(Z, y).prediction
    page.say(
        "Replace each number by hat functions that peak at its quantiles. A weighted sum of them"
        " can follow any curve. They crowd where the rows do, so units, skew and outliers no"
        " longer matter."
    )
    page.equation(r"y = b + \Sigma_j\,\Sigma_k\ w_{jk}\ \mathrm{hat}_{jk}(x_j)")
    page.say(
        f"The error falls to {rmse(basis):.1f}. But the columns' effects only add up, so a"
        " Sunday still gets a workday's rush hours."
    )
    caption = "Six hats on the rain, which the log axis bends; and the last week, with the hats."
    with page.figure("basis", caption) as (left, right):
        order = np.argsort(rain)
        left.semilogx(rain[order], hats(rain, 6)[order])
        left.set(xlabel="rain", ylabel="feature")
        _week(right, y, basis, "one neuron on the hats")
        legend_below(right)

    with page.part("Hidden layers, and replay"):

        def network(replays):
            model, predictions = wd.Regressor(wd.MLP(hidden=(32, 32))), []
            for stop in range(40, len(y) + 1, 40):
                predictions += [*model.learn(Z[stop - 40 : stop], y[stop - 40 : stop]).prediction]
                if replays:
                    old = random.integers(stop, size=40 * replays)
                    model.learn(Z[old], y[old])
            return np.array(predictions)

        def within_days(predictions):  # the error that is left if each day's level were known
            return np.sqrt((y - predictions)[-83 * 24 :].reshape(-1, 24).var(axis=1).mean())

        once, replayed = network(replays=0), network(replays=4)
    page.say(
        "Hidden neurons let the columns act together, and bring the error to"
        f" {rmse(once):.1f}. A network learns slowly, though, and sees each row once. So remember"
        " the rows, and replay four old ones for each new one. The shape of a day then comes out"
        f" better: within days, the error goes from {within_days(once):.1f} to"
        f" {within_days(replayed):.1f}. But in all it is {rmse(replayed):.1f}, since old rows also"
        " teach an old fashion."
    )

    with page.part("A mixer"):

        def known_mean(errors, rate):  # a running mean of the errors before each row
            means = [0.0]
            for error in errors[:-1]:
                means.append(means[-1] + rate * (error - means[-1]))
            return means

        members = np.nan_to_num(np.column_stack([basis, once, replayed]))
        recent = [known_mean(y - members[:, -1], rate) for rate in (1, 0.3, 0.05)]
        mixer = wd.Regressor(wd.Kalman(1e-6))
        mixed = mixer.learn(np.column_stack([members, *recent]), y).prediction
    page.say(
        "What the columns miss shows in the latest errors. Give one more neuron the three"
        " predictions *p*, and running means *m* of the error over 1, 3 and 20 rows. A Kalman"
        " filter learns its weights, and lets them drift."
    )
    page.equation(r"y = b + \Sigma_i\,w_i\,p_i + \Sigma_r\,v_r\,m_r")
    page.say(
        f"Now the replayed network supplies the shape and the errors supply the level: the error is"
        f" {rmse(mixed):.1f}. On shuffled rows the mixer would learn to ignore the latest errors."
    )

    with page.part("Auto"):
        auto = wd.Regressor(wd.Auto()).learn(X, y).prediction
    page.say(
        f"`Auto` is these parts in one rule, on the raw columns, and its error is {rmse(auto):.1f}."
        " It also renews the quantiles as rows come, averages the network's weights over time, and"
        " lets the network see the latest targets."
    )
    steps = {"one neuron": neuron, "+ basis": basis, "+ hidden layers": once}
    steps |= {"+ replay": replayed, "+ mixer": mixed, "Auto": auto}
    errors = {name: rmse(predictions) for name, predictions in steps.items()}
    page.record(errors=errors, within_days=[within_days(once), within_days(replayed)])
    with page.figure("parts", "The error after each part, and the last week.") as (left, right):
        left.bar_label(left.barh([*errors], [*errors.values()], color=BLUE), fmt="%.1f", padding=3)
        left.invert_yaxis()
        left.margins(x=0.1)
        left.set(xlabel="root mean squared error", ylabel="model")
        _week(right, y, auto, "Auto")
        legend_below(right)


def _week(ax: Axes, y: Floats, predictions: Floats, label: str) -> None:
    days = np.arange(len(y))[-7 * 24 :] / 24
    ax.plot(days, y[-len(days) :], ".", color=INK, markersize=4, label="bicycles hired")
    ax.plot(days, predictions[-len(days) :], color=RED, linewidth=1.2, label=label)
    ax.set(xlabel="day", ylabel="bicycles an hour")
