# Laid over dec.yaml: a BiLSTM over the default encoder's word embeddings.
encoder:
  architecture: bilstm
dec:
  head_rate_scale: 1
training:
  epochs: 10
  learning_rate: 1.0e-3
