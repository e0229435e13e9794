"""One accelerate loop, and a short objective for each thing that is trained."""
