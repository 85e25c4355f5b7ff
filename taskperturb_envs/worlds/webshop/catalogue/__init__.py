"""This package reads WebShop's products and goals, prepares them once, and searches them."""
