"""This package has the three families of perturbation and their validity rules.

Nothing here knows a world by name.
"""
