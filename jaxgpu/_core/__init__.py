"""What every op is built from: primitives, their lowerings, batches and argument checks."""
