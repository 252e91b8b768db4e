# Laid over paper.yaml.
encoder:
  max_tokens: 30
neighbors:
  k: 120
