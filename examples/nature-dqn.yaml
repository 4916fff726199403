# The second tutorial's Nature DQN. It leaves the values marked "ours" open.
#   rlkit train CartPole-v0 --spec examples/nature-dqn.yaml --episodes 400 --out runs/nature-dqn
network: {kind: mlp, hidden: [100], activation: relu, head: plain}
value: {kind: scalar, criterion: mse}
target: vanilla
gamma: 0.99  # ours
exploration: {kind: linear, start: 1.0, end: 0.01, duration: 10_000}  # both ends are ours
buffer: {kind: uniform, capacity: 10_000}  # ours
learner:
  kind: replay
  optimizer: adam  # ours
  learning_rate: 1e-3  # ours
  max_grad_norm: null
  batch_size: 32  # ours
  learning_starts: 32  # ours
  train_every: 1
  target_sync: {kind: periodic, every: 2, unit: episodes}  # the count is ours
