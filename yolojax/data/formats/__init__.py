"""One reader a format. Each turns its files into a `Catalogue`."""
