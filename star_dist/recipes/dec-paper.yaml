# Laid over dec.yaml: the paper's encoder and optimiser. The paper gives no number of epochs.
encoder:
  name: sentence-transformers/distilbert-base-nli-stsb-mean-tokens
  train_word_embeddings: true
texts:
  clean: false
  templates: false
training:
  epochs: 20
  batch_size: 400
  learning_rate: 1.0e-5
  warmup: 0
  schedule_epochs: 100000  # The rate stays as it is.
