"""The transaction that ends the load of one target, or of several related ones."""
