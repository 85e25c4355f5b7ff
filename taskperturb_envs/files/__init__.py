"""Reading users' files, writing ours safely, and fetching data."""
