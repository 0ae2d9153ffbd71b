"""Bytes to pixels, and pixels to the tiles and tokens that a model wants."""
