"""The forms in which models write reasoning and tool calls: to read, enforce and spell them."""
