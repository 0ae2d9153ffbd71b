"""Converts the image encoder of a checkpoint to an mmproj file."""
