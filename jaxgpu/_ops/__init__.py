"""The ops: for each, the public function and its plain-JAX definition."""
