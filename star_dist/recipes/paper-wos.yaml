# Laid over paper.yaml.
encoder:
  max_tokens: 200
neighbors:
  k: 250
