"""The step loop, the scheduler and the life of a sequence."""
