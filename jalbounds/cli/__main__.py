"""`python -m jalbounds.cli`, for where the script is not on the path."""

from jalbounds.cli import main

if __name__ == "__main__":
    main()
