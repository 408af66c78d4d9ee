"""Matrix products: blocks that fit the caches, made of tiles that fit the registers."""
