"""The `Ops` protocol, and the back ends that implement it."""
