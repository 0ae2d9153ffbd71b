"""Guesses at the next tokens, and decides which guesses are worth a row of the next step."""
