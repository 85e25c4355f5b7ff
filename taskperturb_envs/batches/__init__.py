"""The vector environment whose episodes are played in groups, for reinforcement learning."""
