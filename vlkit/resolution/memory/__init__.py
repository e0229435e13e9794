"""Entity memory: which mentions mean the same image."""
