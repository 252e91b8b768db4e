# A frozen sentence encoder, run once over the corpus, under a trained adapter.
# Its values are the defaults in config.py.
encoder:
  train: adapter
