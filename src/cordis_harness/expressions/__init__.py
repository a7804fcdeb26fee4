"""The expressions of a pipeline: `$` paths are looked up here, and CEL computes the rest."""
