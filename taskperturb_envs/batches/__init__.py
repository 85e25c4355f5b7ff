"""This package has the vector environment whose episodes are played in groups, for reinforcement learning."""
