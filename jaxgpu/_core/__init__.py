"""What every op is built from: primitives and their rules, `jit`, and argument checks."""
