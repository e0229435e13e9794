"""Reference resolution: mention finding, the CRDG, entity memory, and the `Resolver`."""
