"""Data in and out: tables from users' objects and files, and the model file."""
