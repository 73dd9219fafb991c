"""Stochastic gradient descent: LMS, the delta rule, the perceptron and their kin."""
