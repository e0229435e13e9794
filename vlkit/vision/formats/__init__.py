"""What single image formats need beyond Pillow's own reading."""
