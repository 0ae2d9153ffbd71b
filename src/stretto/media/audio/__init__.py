"""Sound: reading and writing files, and the spectrograms that encoders take."""
