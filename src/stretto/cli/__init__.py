"""The command line: flags to settings, and nothing else."""
