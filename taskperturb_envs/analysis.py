"""Measure attention, or use the statistics behind every interval, in analyses of your own."""

from taskperturb_envs.measures.attention import attention_shares
from taskperturb_envs.measures.intervals import ClusteredMean, student_t
from taskperturb_envs.measures.seeds import pool_seeds

__all__ = ["ClusteredMean", "attention_shares", "pool_seeds", "student_t"]
