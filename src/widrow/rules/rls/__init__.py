"""Least squares: recursive, windowed, batch, and the Kalman filter."""
