# STAR-DOWN as Tian et al. 2024 ran it. paper-hwu64, paper-clinc and paper-wos add its k and token limit.
encoder:
  name: google-bert/bert-base-uncased
  train: backbone
  pooling: cls
  train_word_embeddings: true
  token_replacement: 0.225  # 25% of the tokens are chosen, and 90% of those replaced.
texts:
  clean: false
  templates: false
loss:
  temperature: 0.07
  coarse_weight: 1
  gaussian_dimension: 128
neighbors:
  same_coarse: false
pretraining:
  epochs: 100
training:
  epochs: 20
  schedule_epochs: 100
  warmup: 0.1
  batch_size: 64
  learning_rate: 5.0e-5
  divergence_learning_rate: 5.0e-5
  patience: 5
  stop_on: silhouette
categories:
  clustering: flat
  restarts: 20
  refine: false
scale:
  distinct: false
  exact_rows: null
