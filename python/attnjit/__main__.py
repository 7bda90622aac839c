"""`python -m attnjit` runs the command-line program that is shipped in the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("attnjit"), ["attnjit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
