"""This package runs ScienceWorld's simulator in Java processes that many episodes share."""
