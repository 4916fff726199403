# The first tutorial's DQN: a small replay and no target network.
#   rlkit train CartPole-v1 --spec examples/plain-dqn.yaml --episodes 600 --out runs/plain-dqn
#   rlkit play runs/plain-dqn
network: {kind: mlp, hidden: [16, 16], activation: relu}
value: {kind: scalar, criterion: mse}
target: vanilla
gamma: 0.95
exploration: {kind: exponential, start: 1.0, end: 0.01, decay: 0.995}
buffer: {kind: uniform, capacity: 200}
learner:
  kind: replay
  optimizer: adam
  learning_rate: 1e-3
  max_grad_norm: null
  batch_size: 32
  learning_starts: 32  # updates begin once the replay holds more than a batch
  train_every: 1
  target_sync: none
