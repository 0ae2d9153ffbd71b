"""The build reads the package's version from here."""

VERSION = "0.1.0"
BUILD = f"stretto-{VERSION}"
