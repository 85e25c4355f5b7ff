"""This module has the release's number, which the build also reads."""

__version__ = "0.2.0"
FORMAT_VERSION = 1
"""The version of all that is stored. A change that readers could not cope with needs a new one."""
