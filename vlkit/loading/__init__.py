"""The Hub, model folders and the backbone's identity."""
