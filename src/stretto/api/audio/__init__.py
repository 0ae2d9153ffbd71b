"""The routes that hear and speak."""
