"""One file for each family of projectors, which puts an encoder together from shared parts."""
