# An example for `tune --space`: a range or a list of choices for each setting to search.
loss.base: {low: 1.5, high: 100, log: true}
loss.gamma: {low: 0.005, high: 1, log: true}
loss.temperature: {low: 0.02, high: 0.3, log: true}
training.learning_rate: {low: 0.0005, high: 0.005, log: true}
loss.coarse_weight: [0.5, 1, 2]
