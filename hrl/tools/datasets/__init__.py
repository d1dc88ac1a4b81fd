"""Making, describing and converting datasets."""
