"""Training data: the demonstrator, users' conversations, and the rows and forms that are exported."""
