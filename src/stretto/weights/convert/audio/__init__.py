"""The audio encoders of checkpoints, as llama.cpp's mmproj files have them."""
