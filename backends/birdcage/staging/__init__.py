"""The host's side of a view: the layers of an overlay, or else a copy."""
