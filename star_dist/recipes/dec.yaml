# Deep embedded clustering, with no labels, on the default encoder.
method: dec
columns:
  coarse: null
encoder:
  train: backbone
  max_tokens: 32
loss:
  temperature: 0.5
dec:
  views: words
categories:
  refine: false
training:
  epochs: 6
  batch_size: 200
  learning_rate: 3.0e-5
  weight_decay: 0
  patience: 2
