"""Torch's own layers, each with the shape of one input."""

import torch
from torch import nn
from torch.nn.utils import parametrizations as P


class Using(nn.Module):
    def __init__(self, use, layer=None):
        super().__init__()
        self.use, self.layer = use, layer

    def forward(self, x):
        return self.use(self.layer, x)


def first(layer):
    return Using(lambda layer, x: layer(x)[0], layer)


def labelled(layer):
    return Using(lambda layer, x: layer((x.detach().abs() * 9).long() % 20) * x.mean(), layer)


ROWS, LINE, IMAGE, VOLUME = (15, 16), (4, 20), (4, 12, 12), (4, 6, 6, 6)
ACTIVATIONS = (
    *(nn.CELU, nn.SELU, nn.Mish, nn.PReLU, nn.RReLU, nn.Hardswish, nn.Hardsigmoid, nn.LogSigmoid, nn.GLU),
    *(nn.Softsign, nn.Softshrink, nn.Hardshrink, nn.Tanhshrink, nn.ReLU6, nn.AlphaDropout),
)
LAYERS = {
    **{kind.__name__: (kind, ROWS) for kind in ACTIVATIONS},
    "LSTM": (lambda: first(nn.LSTM(16, 16, batch_first=True)), ROWS),
    "long LSTM": (lambda: first(nn.LSTM(4, 16, batch_first=True)), (260, 4)),
    "deep LSTM": (
        lambda: first(nn.LSTM(16, 8, 2, bidirectional=True, dropout=0.2, batch_first=True)),
        (3, 16),
    ),
    "GRU": (lambda: first(nn.GRU(16, 16, batch_first=True)), (5, 16)),
    "RNN": (lambda: first(nn.RNN(16, 16, batch_first=True)), (5, 16)),
    "LSTMCell": (lambda: first(nn.LSTMCell(16, 16)), (16,)),
    "attention": (
        lambda: Using(lambda layer, x: layer(x, x, x)[0], nn.MultiheadAttention(16, 2, batch_first=True)),
        ROWS,
    ),
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), ROWS),
    "causal encoders": (
        lambda: Using(
            lambda layer, x: layer(x, nn.Transformer.generate_square_subsequent_mask(15)),
            nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1),
        ),
        ROWS,
    ),
    "decoder": (
        lambda: Using(
            lambda layer, x: layer(
                x, x, nn.Transformer.generate_square_subsequent_mask(15), tgt_is_causal=True
            ),
            nn.TransformerDecoderLayer(16, 2, 32, 0.0, batch_first=True),
        ),
        ROWS,
    ),
    "Bilinear": (lambda: Using(lambda layer, x: layer(x, x), nn.Bilinear(16, 16, 8)), (16,)),
    "Embedding": (lambda: labelled(nn.Embedding(20, 8)), (6,)),
    "Embedding with max_norm": (lambda: labelled(nn.Embedding(20, 8, max_norm=1.0)), (6,)),
    "EmbeddingBag": (lambda: labelled(nn.EmbeddingBag(20, 8)), (6,)),
    "weight norm": (lambda: P.weight_norm(nn.Linear(16, 16)), ROWS),
    "spectral norm": (lambda: P.spectral_norm(nn.Conv2d(4, 8, 3)), IMAGE),
    "orthogonal": (lambda: P.orthogonal(nn.Linear(16, 8)), ROWS),
    "RMSNorm": (lambda: nn.RMSNorm(16), ROWS),
    "BatchNorm2d": (lambda: nn.BatchNorm2d(4), IMAGE),
    "InstanceNorm2d": (lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True), IMAGE),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), IMAGE),
    "LocalResponseNorm": (lambda: nn.LocalResponseNorm(3), IMAGE),
    "Dropout2d": (nn.Dropout2d, IMAGE),
    "Conv1d": (lambda: nn.Conv1d(4, 8, 3, padding=1, padding_mode="circular"), LINE),
    "Conv3d": (lambda: nn.Conv3d(4, 8, 3, 2), VOLUME),
    "depthwise": (lambda: nn.Conv2d(4, 4, 3, groups=4, padding=1, padding_mode="reflect"), IMAGE),
    "dilated": (lambda: nn.Conv2d(4, 8, 3, 2, dilation=2, padding=1, padding_mode="replicate"), IMAGE),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(4, 8, 3, 2), IMAGE),
    "AdaptiveAvgPool1d": (lambda: nn.AdaptiveAvgPool1d(6), LINE),
    "AdaptiveAvgPool2d": (lambda: nn.AdaptiveAvgPool2d(5), IMAGE),
    "AdaptiveMaxPool2d": (lambda: nn.AdaptiveMaxPool2d(5), IMAGE),
    "AdaptiveMaxPool2d, evenly": (lambda: nn.AdaptiveMaxPool2d(6), IMAGE),
    "AvgPool2d": (lambda: nn.AvgPool2d(3, 2, 1), IMAGE),
    "AvgPool3d": (lambda: nn.AvgPool3d(2), VOLUME),
    "MaxPool1d": (lambda: nn.MaxPool1d(2), LINE),
    "MaxPool3d": (lambda: nn.MaxPool3d(2), VOLUME),
    "LPPool2d": (lambda: nn.LPPool2d(2, 2), IMAGE),
    "FractionalMaxPool2d": (lambda: nn.FractionalMaxPool2d(2, 5), IMAGE),
    **{
        f"Upsample, {mode}": (lambda mode=mode: nn.Upsample(scale_factor=2, mode=mode), IMAGE)
        for mode in ("nearest", "bilinear", "bicubic")
    },
    "PixelShuffle": (lambda: nn.PixelShuffle(2), IMAGE),
    "Unfold": (lambda: nn.Unfold(3), IMAGE),
    "Fourier": (lambda: Using(lambda _, x: torch.fft.rfft(x).abs()), ROWS),
    "distances": (lambda: Using(lambda _, x: torch.cdist(x, x + 1)), ROWS),
}


def training_step(name, batch=3):
    """A step with a pass as in acting and a pass as in training, and the tensors that it writes."""
    make, shape = LAYERS[name]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layer, x = make(), torch.randn(batch, *shape, requires_grad=True)
        with torch.no_grad():
            acted = torch.zeros_like(layer.eval()(x))
    inputs = [x, *layer.parameters()]
    gradients, weights = [torch.zeros_like(one) for one in inputs], torch.linspace(-1, 2, acted.numel())

    @torch.no_grad()
    def step():
        acted.copy_(layer.eval()(x))
        with torch.enable_grad():
            loss = (layer.train()(x).flatten() * weights).sum()
        for kept, gradient in zip(gradients, torch.autograd.grad(loss, inputs), strict=True):
            kept.copy_(gradient)

    return step, [acted, *gradients, *layer.state_dict().values()]
