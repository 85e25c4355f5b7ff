"""This module has limits on what comes from outside, each far above real use."""

LONGEST_TASK = 10_000
"""Characters. The benchmarks' longest task has under 600."""
LONGEST_ACTION = 1_000_000
"""Characters. A model's thought can be an action, so this leaves room for the longest reply."""
LARGEST_TASK_FILE = 64 * 2**20
"""Bytes."""
LONGEST_ROW = 2_000_000
"""Characters in a row of a task file or list. Parsed, a row can take thirty times its size."""
MOST_TABLE_LINES = 1_100_000
"""A spreadsheet can write all of its 1,048,576 rows."""
LARGEST_GAME_FILE = 8 * 2**20
"""Bytes, also for the `traj_data.json` beside it. ALFWorld's largest game has 137 kB."""
LARGEST_TASK_LIST = 8 * 2**20
"""Bytes. The longest published list has under half a MiB."""
LARGEST_REQUEST = 256 * 2**10
"""Bytes in a request to `serve`. A whole reply of 32,000 tokens has about half as many."""
