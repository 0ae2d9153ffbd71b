"""Counts of what follows each n-gram, in the files that llama.cpp keeps them in."""
