"""Kernel functions, the dictionary of stored rows, and kernel RLS."""
