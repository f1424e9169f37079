"""Tepid beside what a lab would assemble. Run `make bench`."""
