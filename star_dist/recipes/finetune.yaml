# The whole encoder trains, apart from its word embeddings.
encoder:
  train: backbone
training:
  epochs: 12
  batch_size: 64
  learning_rate: 1.0e-4
scale:
  exact_rows: 25000  # Up to about here, the encoder costs more than the exact loss.
