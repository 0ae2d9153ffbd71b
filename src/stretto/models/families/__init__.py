"""One file for each family, or for a few that differ only in what their files hold."""
