"""What the encoders of images and sound, and the vocoder, are made of."""
