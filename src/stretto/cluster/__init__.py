"""Replicas of the server on Ray Serve, behind a front that knows who holds which prefix."""
