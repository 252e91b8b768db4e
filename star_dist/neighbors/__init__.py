"""Nearest-neighbour search. Nothing here imports torch, whose CUDA may clash with FAISS."""
