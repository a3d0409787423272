"""Augmentation: draws as small pytrees, and what applies them."""
