"""Adaptive FIR filters: the rules as they run on a tapped delay line."""
