"""Who owns which page. Everything here is integers; back ends hold the memory."""
