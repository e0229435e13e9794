"""Where results go: the terminal, files, sidecars and review pages."""
