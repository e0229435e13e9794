"""The shared image layer: opening images, backbones, regions and the feature store."""
