"""The commands' implementations, which are imported only when a command runs."""
