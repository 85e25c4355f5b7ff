"""Running ScienceWorld's simulator in Java processes that many episodes share."""
