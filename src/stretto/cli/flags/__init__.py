"""Every flag, as data. Where llama-server has the same one, it is spelled in the same ways."""
