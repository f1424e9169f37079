"""The torch modules. Nothing that the API or the client imports may import these."""
