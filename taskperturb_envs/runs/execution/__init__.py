"""This package plays a run's plan in this process, in child processes, or on Ray."""
