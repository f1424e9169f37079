"""The science: catalogs, features, networks, posteriors, domain checks and plots."""
