"""Posteriors of the warm-dark-matter mass and of cosmology from galaxy catalogs."""
