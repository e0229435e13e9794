"""Devices, number formats, attention, packed layers and launchers."""
