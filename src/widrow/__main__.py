"""`python -m widrow` is the `widrow` command."""

from widrow.cli import main

if __name__ == "__main__":
    main()
