"""What is settled while a model loads: its overrides, its drafter, and which experts stay."""
