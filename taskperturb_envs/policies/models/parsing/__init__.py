"""Reading the action in a language model's reply."""
