"""Versioned checkpoints, their cards and aliases, and the bundled models."""

from models_store.store import EXAMPLE_CATALOG, ModelStore

__all__ = ["EXAMPLE_CATALOG", "ModelStore"]
