"""Least mean squares (LMS; Widrow and Hoff), the delta rule and the perceptron.

    e = y - w·x;   w ← w + η·e·x

    textbook    here
    x           z: the row, standardised unless `standardize=False`
    w           weights[k], for output k. Entry 0 is the bias, whose input is `constant`
    η           step_size, from the `schedule`
    e           -∂L/∂v at the score v = w·x, which for squared loss is the error y - v
    none        offset: a fixed part of the score, such as the first target. It is not learned

So the one update serves every loss. The delta rule's e is (y - φ(v))·φ′(v), and under `LogLoss`,
where e = y - σ(v), it is logistic regression by SGD. For signals, see `rules/fir/`.
"""

from dataclasses import dataclass

from widrow.activations import Activation, Sigmoid, Step
from widrow.arrays import Floats
from widrow.jit import inline
from widrow.losses import Loss, Squared, to_negative_gradients
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch, Row
from widrow.rules.fir.base import FilterLearner, FilterSpec
from widrow.rules.fir.lms_fast import BlockExactLMS
from widrow.rules.fir.step_control import StepSizeControl
from widrow.rules.sgd.descent import Descent, GradientRule
from widrow.rules.sgd.lms_fast import has_continuous_gradient, learn_ordinary_rows
from widrow.schedules import Schedule


@dataclass(init=False)
class LMSLearner(Descent):
    """The plain update. NLMS and the options of SGD override parts of it."""

    @inline
    def predict(self, x: Row, scores: Floats) -> None:
        z = self.scaler.standardized(x)
        for k in range(len(scores)):
            scores[k] = self.offset(x, k) + self.reported_score(z, k)

    @inline
    def update(self, x: Row, targets: Floats, weight: float, scores: Floats) -> None:
        if self.updates_scaler:
            self.scaler.measure(x)
        z = self.scaler.standardized(x)
        v = e = self._errors  # one array holds the scores, and then the errors
        is_stale = self.scaler.adapts() or self.averages_weights()  # `scores` are not w·z
        for k in range(len(v)):
            v[k] = self.offset(x, k) + self.score(z, k) if is_stale else scores[k]
        self.track_target_size(targets, scores)
        # e = -∂L/∂v, which for LMS is y - v, times the row's weight
        to_negative_gradients(self.loss, self.softmax, v, targets, self.gradient_weight(z, weight))
        self.step_weights(z, e)

    @inline
    def step_weights(self, z: Row, e: Floats) -> None:
        """w ← w + η·e·x, for each output."""
        step_size = self.next_step_size()
        for k in range(len(e)):
            w = self.weights[k]
            w[0] += step_size * e[k] * self.constant
            z.add_to(w[1:], step_size * e[k])  # w[1:] += step_size * e[k] * z


@dataclass(init=False)
class FastLMSLearner(LMSLearner):
    """Takes the fast path for as long as the rows are ordinary, and the plain one for the rest."""

    @inline
    def learn(self, batch: Batch) -> int:
        count, i = len(batch.scores), 0
        while i < count:
            i = learn_ordinary_rows(self, batch, i)
            if i < count and not self.step(batch, i):
                return i
            i += 1
        return count


def lms_learner(
    problem: Problem, step_size: float | Schedule, loss: Loss, multiclass: str | None = None
) -> LMSLearner:
    is_fast = problem.outputs == 1 and not problem.standardize and has_continuous_gradient(loss)
    return (FastLMSLearner if is_fast else LMSLearner)(problem, step_size, loss, multiclass)


@dataclass(frozen=True)
class LMS(GradientRule):
    """Widrow and Hoff's least mean squares.

        w ← w + step_size · e · x

    Keep step_size well under 2/E‖x‖². Costs O(features) a row.

    >>> wd.Regressor(LMS(0.5), intercept=False, standardize=False).learn([1, 1], [2, 2]).error
    array([2., 1.])
    """

    def start(self, problem: Problem) -> Descent:
        return lms_learner(problem, self.step_size, Squared())

    def start_filter(self, spec: FilterSpec) -> FilterLearner:
        return BlockExactLMS(spec, StepSizeControl(spec, self.step_size, Squared()))


@dataclass(frozen=True)
class Delta(GradientRule):
    """The delta rule: squared error through any activation.

        w ← w + step_size · (y − φ(v)) · φ′(v) · x

    Costs O(features) a row.

    >>> model = wd.Classifier(Delta(1.0), standardize=False)
    >>> _ = model.learn([2], [1])
    >>> model.weights
    array([0.25])
    """

    activation: Activation = Sigmoid()

    def __post_init__(self) -> None:
        super().__post_init__()
        Squared(self.activation)  # checks it

    def start(self, problem: Problem) -> Descent:
        return lms_learner(problem, self.step_size, Squared(self.activation))


@dataclass(frozen=True)
class Perceptron(GradientRule):
    """Rosenblatt's rule, which moves only on a mistake.

        w ← w + step_size · (y - step(v)) · x

    It stops on separable classes and never settles on noisy ones. Costs O(features) a row.

    >>> both = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> wd.Classifier(Perceptron()).fit(both, [0, 0, 0, 1]).predict(both)
    array([0, 0, 0, 1])
    """

    step_size: float | Schedule = 1.0

    def start(self, problem: Problem) -> Descent:
        return lms_learner(problem, self.step_size, Squared(Step()))
