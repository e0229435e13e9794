"""The command line: one file a command, and all terminal and HTML output."""
