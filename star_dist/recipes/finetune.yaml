# The whole encoder trains, apart from its word embeddings.
encoder:
  train: backbone
loss:
  temperature: 0.07
  coarse_weight: 1
  gaussian_dimension: 128
neighbors:
  same_coarse: false
training:
  epochs: 12
  batch_size: 64
  learning_rate: 1.0e-4
scale:
  exact_rows: 25000  # Up to about here, the encoder costs more than the exact loss.
  keys: 1024
  positives: 16
