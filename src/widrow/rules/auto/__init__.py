"""The self-tuning rule."""
