network:
  kind: table
  initial: 1.0
  tables: 1
  bins: 10
  bounds: null
  head:
    kind: plain
value:
  kind: scalar
  criterion: mse
  delta: 1.0
target:
  kind: sarsa
policy:
  kind: epsilon-greedy
exploration:
  kind: constant
  unit: steps
  value: 0.1
learner:
  kind: tabular
  learning_rate:
    kind: linear
    unit: steps
    start: 0.5
    end: 0.05
    duration: 50000
buffer: null
gamma: 0.99
n_steps: 1
average_steps: 0
