"""Logistic and Poisson regression, and any smooth loss, by Newton's method."""
