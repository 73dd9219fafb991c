"""Optimisers, and what they return."""
