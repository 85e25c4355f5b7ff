"""Reading users' conversations, finding their tasks, learning their layout, and retelling them."""
