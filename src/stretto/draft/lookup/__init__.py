"""Guesses that what followed the last few tokens before will follow them again."""
