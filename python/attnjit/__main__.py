"""`python -m attnjit` runs the command-line program that is shipped in the package."""

import os
import sys

from attnjit import install_prefix


def main() -> None:
    os.execv(install_prefix() / "bin" / "attnjit", ["attnjit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
