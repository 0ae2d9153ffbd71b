"""The disk tier: prefixes that outlive their pages and the process."""
