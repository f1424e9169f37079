"""Figures. They import no torch, so the API and the client can draw them."""
