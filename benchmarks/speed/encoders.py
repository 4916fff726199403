"""The encoders that rlkit and Stable-Baselines3 are both given, for observations of 15 rows of 7 numbers."""

from torch import Tensor, nn

ROWS, COLUMNS, WIDTH, FEEDFORWARD = 15, 7, 64, 128


class Transformer(nn.Module):
    multiply_adds = ROWS * WIDTH * (COLUMNS + 4 * WIDTH + 2 * ROWS + 2 * FEEDFORWARD)

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(COLUMNS, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, FEEDFORWARD, batch_first=True)

    def forward(self, rows: Tensor) -> Tensor:
        return self.layer(self.embed(rows)).mean(1)


class Lstm(nn.Module):
    multiply_adds = ROWS * 4 * WIDTH * (COLUMNS + WIDTH)

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(COLUMNS, WIDTH, batch_first=True)

    def forward(self, rows: Tensor) -> Tensor:
        return self.lstm(rows)[0][:, -1]


ENCODERS = {"transformer": Transformer, "lstm": Lstm}
