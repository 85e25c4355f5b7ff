"""One folder for each world: its data, engines, tasks and solvers."""
