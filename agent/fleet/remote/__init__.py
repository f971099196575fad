"""The operator's side of `edgesight remote`."""
