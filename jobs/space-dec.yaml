# For `tune --recipe dec --space`: the three settings that the paper sweeps, over its ranges.
training.learning_rate: {low: 1.0e-7, high: 1.0e-3, log: true}
dec.head_rate_scale: {low: 50, high: 500, log: true}
loss.temperature: {low: 0.4, high: 0.9}
