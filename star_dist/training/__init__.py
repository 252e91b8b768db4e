"""The training loop. It needs `torch.distributed` at most, and neither Ray nor FAISS."""
