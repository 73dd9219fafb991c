"""Input and output: tables from Python objects and from files, and sound files."""
