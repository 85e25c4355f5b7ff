"""Measures over pairs, and the diagnosis that reports them."""
