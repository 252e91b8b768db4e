"""The training objective: tensors in, tensors out, and no communication."""
