"""The textbook's experiments, run on the public interface and written up as one page."""

LESSONS = {
    "least-squares": 1,
    "surface": 2,
    "row-gradients": 1,
    "descent": 6,
    "step-size": 3,
    "activations": 1,
    "perceptron": 1,
    "newton": 4,
    "boundaries": 40,
    "puzzles": 8,
    "genetic": 2,
    "beyond": 5,
    "adaptive-filter": 2,
    "auto": 3,
}
"""Each module of `topics`, in order, with its rough share of the work for the progress bar."""
