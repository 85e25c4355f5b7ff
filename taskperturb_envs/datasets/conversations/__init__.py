"""This package reads users' conversations, finds their tasks, learns their layout, and retells them."""
