"""Assigners and losses: tensors in, tensors out, with shapes that depend on no value."""
