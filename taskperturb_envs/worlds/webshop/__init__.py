"""WebShop sets the task of finding and buying a product on a shop's pages."""

from taskperturb_envs.worlds.webshop.explorer import explorer

__all__ = ["explorer"]
