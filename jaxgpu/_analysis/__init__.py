"""Filters, metrics and the ops of detectors. Most are plain JAX, or are built on other ops."""
