# As `fast`, on a stronger frozen encoder, which takes about seven times as long to embed a text.
encoder:
  name: sentence-transformers/all-mpnet-base-v2
  by_language: true
