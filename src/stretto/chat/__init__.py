"""Messages and options to requests; events to results."""
