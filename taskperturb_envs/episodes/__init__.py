"""This package plays episodes, keeps many at once, logs and pairs them, and labels their steps."""
