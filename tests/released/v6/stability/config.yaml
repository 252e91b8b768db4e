format_version: 6
seed: 0
method: star
start_from: null
answers: null
columns:
  text:
  - text
  coarse: coarse
  id: null
  embedding: null
  known: null
  date: null
  date_order: auto
  by: []
texts:
  clean: true
  templates: true
  non_answers: true
  several: false
encoder:
  name: tiny-encoder
  url: null
  by_language: false
  train: adapter
  architecture: pretrained
  pooling: null
  max_tokens: 128
  prompt: null
  precision: fp32
  momentum: 0.99
  adapter_dimension: 128
  adapter_width: 8
  adapter_dropout: 0.3
  words: true
  token_replacement: 0.2
  train_word_embeddings: false
loss:
  temperature: 0.12
  gamma: 0.05
  base: 10.0
  train_base: true
  coarse_weight: 0.0
  gaussian_dimension: 4
  plugin: null
  options: {}
neighbors:
  method: down
  same_coarse: true
  k: 5
  alphas:
  - 150.0
  - 10.0
  - 5.0
  - 2.0
dec:
  head: kmeans
  views: dropout
  word_noise: 0.2
  clustering_weight: 1.0
  head_rate_scale: 100.0
  contrast_dimension: 128
training:
  epochs: 2
  schedule_epochs: null
  batch_size: 16
  base_batch_size: null
  learning_rate: 0.001
  word_learning_rate: 0.6
  divergence_learning_rate: 0.0001
  warmup: 0.05
  weight_decay: 0.01
  clip_norm: 1.0
  patience: null
  stop_on: score
  precision: auto
pretraining:
  epochs: 0
  patience: 20
  masked_share: 0.25
categories:
  count: 6
  themes: null
  clustering: per_coarse
  start: ward
  refine: true
  sizes: auto
  restarts: 10
  sample_rows: 50000
scale:
  distinct: true
  exact_rows: 5000
  round_rows: null
  keys: 512
  positives: 8
  recall: 0.95
runtime:
  engine: auto
  workers: 1
  device: auto
  cpus_per_worker: null
  loss_memory_mb: 512.0
  memory_gb: null
  compile: false
  keep_checkpoints: 1
  checkpoint_minutes: 5.0
  max_failures: 3
  wait_minutes: 30.0
  tracker: null
  keep_embeddings: true
