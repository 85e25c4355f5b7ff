"""WebShop's products and goals: reading them, preparing them once, and searching them."""
