"""A reader for each shape that chats come in. `dialogue_files.py` picks among them."""
