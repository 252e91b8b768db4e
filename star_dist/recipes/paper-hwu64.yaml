# Laid over paper.yaml.
encoder:
  max_tokens: 10
neighbors:
  k: 120
