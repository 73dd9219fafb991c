"""Beyond one neuron: the widest margin, the kernel trick, and a network."""

import numpy as np
from matplotlib.axes import Axes

import widrow as wd
from widrow.lessons.page import Page
from widrow.lessons.pictures import INK, RED, legend_below

TITLE = "Beyond one neuron"
LEAD = "Choose the safest line, bend it with a kernel, or chain neurons into a network."


def teach(page: Page) -> None:
    _margin(page)
    _kernels(page)
    _network(page)


def _margin(page: Page) -> None:
    with page.part("The widest margin"):
        random = np.random.default_rng(4)
        labels = np.arange(60) % 2
        X = random.normal(0, 0.8, (60, 2)) + np.outer(labels, [3.5, 2.5])

        perceptron = wd.Classifier(wd.Perceptron(), standardize=False).fit(X, labels)
        svm = wd.Classifier(wd.SVM(C=np.inf), standardize=False).fit(X, labels)

        def clearance(model):  # from the line to the nearest point
            return min(abs(X @ model.weights + model.bias)) / np.hypot(*model.weights)

    page.say(
        "Many lines separate these classes, and the perceptron stops at the first that it finds."
        f" That one clears the nearest point by {clearance(perceptron):.3f}. A support vector"
        " machine finds the line with the most room. With targets of ±1:"
    )
    page.equation(
        r"\mathrm{maximise}\ \ 1/\Vert w\Vert\quad \mathrm{with}\ \ d_i\,(w\cdot x_i + b) \geq 1"
    )
    page.say(
        f"Its margin is {svm.margin:.3f}. Only the {len(svm.support_vectors)} points on the margin,"
        " the support vectors, hold it in place. The rest could be thrown away."
    )
    page.record(
        margin=svm.margin,
        clearance={"perceptron": clearance(perceptron), "svm": clearance(svm)},
        support_vectors=svm.support_vectors,
    )
    caption = "Neither line makes a mistake on these points. One is safer on the next."
    with page.figure("margin", caption, height=5.2) as axes:
        for ax, title, model in zip(axes, ("Perceptron", "SVM"), (perceptron, svm), strict=True):
            wd.plot.boundary(model, X, labels, ax=ax)
            (w0, w1), ends = model.weights, np.array(ax.get_xlim())
            for side in np.array([-1, 1]) * clearance(model) * np.hypot(w0, w1):
                edge = (side - model.bias - w0 * ends) / w1
                ax.plot(ends, edge, "--", color=RED, linewidth=1, label="margin")
            ax.set(title=title, xlabel="x", ylabel="y", aspect="equal")
        _ring(axes[1], svm)
        legend_below(*axes)


def _kernels(page: Page) -> None:
    with page.part("The kernel trick"):

        def ellipse(X):
            x, y = X.T
            return (x**2 + 2 * y**2 - 2 * x * y - x + y - 5 > 0).astype(int)

        random = np.random.default_rng(9)
        X, test = random.uniform(-5, 5, (400, 2)), random.uniform(-5, 5, (10_000, 2))
        rules = {
            "polynomial": wd.SVM(C=1000, kernel="polynomial", degree=2),
            "radial": wd.SVM(C=1000, kernel="rbf"),
        }
        models = {name: wd.Classifier(rule).fit(X, ellipse(X)) for name, rule in rules.items()}
        errors = {name: np.mean(m.predict(test) != ellipse(test)) for name, m in models.items()}
    counts = {name: len(model.support_vectors) for name, model in models.items()}
    page.say(
        "The SVM only ever needs products of two rows. Swap each for a kernel, and it works in a"
        " space of features that is never built. The first of these stands for lesson 9's squares"
        " and products, and the second for infinitely many features."
    )
    page.equation(r"(1 + \gamma\,x\cdot z)^2,\qquad \exp(-\gamma\,\Vert x - z\Vert^2)")
    page.say(
        f"Of {len(X)} points they keep {counts['polynomial']} and {counts['radial']} support"
        f" vectors, and get {errors['polynomial']:.2%} and {errors['radial']:.2%} of new ones"
        " wrong."
    )
    page.record(kernel_errors=errors, kernel_support_vectors=counts)
    caption = "The support vectors line the boundary. The radial kernel isn't told of any conic."
    with page.figure("kernels", caption, height=5.6) as axes:
        for ax, (name, model) in zip(axes, models.items(), strict=True):
            wd.plot.boundary(model, X, ellipse(X), truth=ellipse, ax=ax)
            ax.set(title=f"A {name} kernel", xlabel="x", ylabel="y", aspect="equal")
            _ring(ax, model)
        legend_below(*axes)


def _network(page: Page) -> None:
    with page.part("A network"):

        def spirals(random, size):
            labels, turn = np.arange(size) % 2, random.uniform(1, 9, size)
            points = turn * np.exp(1j * (turn + np.pi * labels))
            X = np.column_stack([points.real, points.imag])
            return X + random.normal(0, 0.35, X.shape), labels

        random = np.random.default_rng(0)
        (X, labels), (test, truth) = spirals(random, 600), spirals(random, 10_000)
        models = {
            "conic": wd.Classifier(degree=2).fit(X, labels),
            "network": wd.Classifier(wd.MLP(hidden=(32,), seed=0)).fit(X, labels),
        }
        errors = {name: np.mean(m.predict(test) != truth) for name, m in models.items()}
    page.say(
        f"No conic separates two spirals: one neuron with squares and products gets"
        f" {errors['conic']:.1%} of new points wrong. In a multilayer perceptron, hidden neurons"
        " learn the features themselves. Back-propagation is the delta rule, layer by layer, with"
        " each neuron's error gathered from those that it feeds:"
    )
    page.equation(
        r"\delta_j = \varphi'(v_j)\ \Sigma_k\, w_{kj}\,\delta_k,\qquad"
        r" \Delta w_{ji} = \eta\,\delta_j\,x_i"
    )
    page.say(
        "`learn` takes such steps a row at a time. `fit`, used here, sums the same gradients over"
        " the rows for an optimiser such as BFGS. With one hidden layer, the network gets"
        f" {errors['network']:.2%} wrong."
    )
    page.record(spiral_errors=errors)
    with page.figure(
        "network", "One neuron with quadratic features, and the network.", height=5.6
    ) as axes:
        for ax, (name, model) in zip(axes, models.items(), strict=True):
            wd.plot.boundary(model, X, labels, ax=ax)
            ax.set(title=f"A {name}", xlabel="x", ylabel="y", aspect="equal")
        legend_below(*axes)


def _ring(ax: Axes, model: wd.Classifier) -> None:
    x, y = np.transpose(model.support_vectors)
    ax.plot(x, y, "o", color=INK, fillstyle="none", markersize=11, mew=1, label="support vectors")
