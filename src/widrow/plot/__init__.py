"""Figures, from arrays and results. Each function takes `ax=`, and returns the axes."""

from widrow.plot.explanation import effects
from widrow.plot.functions import activation, descent, schedule
from widrow.plot.learning import learning_curve
from widrow.plot.regions import boundary

__all__ = ["activation", "boundary", "descent", "effects", "learning_curve", "schedule"]
