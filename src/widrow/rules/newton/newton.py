"""The rule `Newton`: logistic regression, and other generalised linear models.

logistic.py           the online update of logistic regression, for two classes or many
logistic_blocked.py   its fast path for two classes
online.py             the online update under any other loss, and the shared state
irls.py               the fit: iteratively reweighted least squares, which is Newton's method
hessian.py            the likelihood of all rows, with its gradient and Hessian
quantile.py           quantile regression, online and by linear programming
discriminant.py       what stands in for the online update while rows come sorted by class
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass

from widrow.losses import Huber, LogLoss, Loss, Quantile, check_multiclass, smooth_loss
from widrow.rules.base import Epochs, Progress, Rule
from widrow.rules.core.learner import Problem
from widrow.rules.core.rows import Batch
from widrow.rules.core.shards import Shards, Whole
from widrow.rules.newton.logistic import OnlineLogistic, OnlineSoftmax
from widrow.rules.newton.logistic_blocked import BlockedLogistic
from widrow.rules.newton.online import OnlineHuber, OnlineNewton
from widrow.rules.newton.quantile import OnlineQuantile
from widrow.settings import optional, validate


@dataclass(frozen=True)
class Newton(Rule):
    """Second-order learning for any smooth loss, or `Quantile`: the default for a `Classifier`.

        w ← w + H⁻¹·x·g;   H ← H + ρ·x·xᵀ

    g and ρ are the loss's slope and curvature for the row. H is the precision of a Gaussian
    posterior on the weights, so probabilities lean toward ½ where that is vague. `fit` goes
    to the maximum-likelihood weights and their probabilities. Costs O(features²) a row, for
    each class.

    Args:
        multiclass: "softmax", or "ovr" for each class against the rest. None is softmax under
            log loss.

    >>> model = wd.Classifier(Newton())
    >>> _ = model.learn([1, 9, 2, 8], ["low", "high", "low", "high"])
    >>> model.predict([0, 10]).tolist()
    ['low', 'high']
    """

    loss: Loss | None = None
    _: KW_ONLY
    multiclass: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.loss, Quantile):
            validate(self, loss=optional(smooth_loss))
        check_multiclass(self.multiclass, self.loss)

    def start(self, problem: Problem) -> OnlineNewton:
        loss = problem.loss(self.loss)
        if isinstance(loss, Quantile):
            return OnlineQuantile(problem, loss)
        if isinstance(loss, Huber):
            return OnlineHuber(problem, loss)
        if problem.shares_softmax(loss, self.multiclass):
            return OnlineSoftmax(problem)
        if problem.classifies and loss == LogLoss():
            kind = BlockedLogistic if problem.outputs == 1 else OnlineLogistic
            return kind(problem, is_ovr=self.multiclass == "ovr")
        return OnlineNewton(problem, loss)

    def fit(self, learner: OnlineNewton, batch: Batch, epochs: Epochs) -> Iterator[Progress]:
        return learner.fit(Whole(batch, learner.dense_width))

    def shard_solver(self) -> Callable[[OnlineNewton, Shards], Iterator[Progress]] | None:
        return None if isinstance(self.loss, Quantile) else OnlineNewton.fit
