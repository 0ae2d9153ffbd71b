"""Networks that guess a target's next tokens.

All that one keeps of a sequence is computed in the target's own steps, and lies in the target's
pages and states. So it is shared, checkpointed, saved and shifted with them.
"""
