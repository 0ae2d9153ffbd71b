"""HTTP. Each dialect is a translation to requests and from events."""
