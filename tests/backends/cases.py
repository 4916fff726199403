"""For each lowered operation, a function from a Maker to (function, *arguments) that reaches it."""

import operator
from functools import partial

import torch
import torch.nn.functional as F

from tests.backends.harness import ANY, FLOATS, INTEGERS, NUMBERS, with_gradients

CASES = {}


def case(names):
    def register(make):
        CASES.update({name: partial(make, name=name) for name in names.split()})

    return register


def _function(name):
    return getattr(torch, name)


@case("""reciprocal sqrt rsqrt sigmoid exp expm1 exp2 log log1p log2 log10 tanh sin cos tan erf erfc lgamma
    asin acos atan sinh cosh asinh acosh atanh isnan isinf logical_not clone""")
def _(m, name):
    return _function(name), m.tensor(NUMBERS, special=True)


@case("neg abs sign sgn round floor ceil trunc relu nan_to_num")
def _(m, name):
    return _function(name), m.tensor(NUMBERS, special=True)


@case("bitwise_not")
def _(m, name):
    return operator.invert, m.tensor((*INTEGERS, torch.bool))


@case("add mul maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor div")
def _(m, name):
    x = m.tensor(ANY, special=True)
    return _function(name), x, m.broadcasting(x, ANY, special=True)


@case("sub rsub clamp_min clamp_max")
def _(m, name):
    x = m.tensor(NUMBERS, special=True)
    return _function(name), x, m.pick(m.broadcasting(x, NUMBERS), 3, 0.25)


@case("atan2 hypot copysign xlogy")
def _(m, name):
    x = m.tensor(special=True)
    return _function(name), x, m.broadcasting(x)


@case("floor_divide remainder fmod")
def _(m, name):
    x = m.tensor(NUMBERS)
    divisor = m.broadcasting(x)
    return _function(name), x, m.pick(divisor.masked_fill(divisor == 0, 2), 3, 1.5)


@case("bitwise_and bitwise_or bitwise_xor")
def _(m, name):
    x = m.tensor((*INTEGERS, torch.bool))
    return _function(name), x, m.broadcasting(x, (*INTEGERS, torch.bool))


@case("bitwise_left_shift bitwise_right_shift")
def _(m, name):
    x = m.tensor(INTEGERS)
    shift = operator.lshift if "left" in name else operator.rshift
    return shift, x, m.pick(m.like(x, low=0, high=70), 3)


@case("pow")
def _(m, name):
    x = m.tensor(NUMBERS)
    exponent = m.pick(2, 3, 5, 0.6, -1.0, m.like(x, low=0))
    return lambda x, y: (x**y, 0.9**x), x, exponent


@case("lerp addcmul addcdiv")
def _(m, name):
    x = m.tensor()
    last = m.pick(m.like(x), 0.3) if name == "lerp" else m.like(x)
    return getattr(torch.Tensor, name + m.pick("", "_")), x, m.broadcasting(x), last


@case("clamp")
def _(m, name):
    x = m.tensor(NUMBERS, special=True)
    return torch.clamp, x, *m.pick((1, 4), (None, 0.5), (0.5, None), (m.broadcasting(x), m.like(x)))


@case("where")
def _(m, name):
    x = m.tensor(ANY, special=True)
    return torch.where, m.broadcasting(x, torch.bool), x, m.pick(m.broadcasting(x, ANY), 2.5)


@case("masked_fill")
def _(m, name):
    x = m.tensor(ANY)
    return m.pick(torch.masked_fill, torch.Tensor.masked_fill_), x, m.broadcasting(x, torch.bool), 1


@case("fill zero _to_copy copy_")
def _(m, name):
    x = m.tensor(ANY)
    return {
        "fill": (torch.Tensor.fill_, x, m.pick(1, m.tensor(x.dtype, []))),
        "zero": (torch.Tensor.zero_, x),
        "_to_copy": (
            lambda x: [x.to(dtype, copy=True) for dtype in ANY],
            x.abs() if x.is_floating_point() else x,
        ),
        "copy_": (torch.Tensor.copy_, x, m.broadcasting(x, INTEGERS)),
    }[name]


@case("""leaky_relu hardtanh elu gelu silu softplus leaky_relu_backward hardtanh_backward elu_backward
    gelu_backward softplus_backward tanh_backward sigmoid_backward threshold_backward""")
def _(m, name):
    name = name.removesuffix("_backward").replace("threshold", "relu")
    options = {"gelu": {"approximate": m.pick("none", "tanh")}, "elu": {"alpha": 0.7}}.get(name, {})
    return with_gradients(partial(getattr(F, name), **options)), m.tensor()


@case("sum amax amin any all")
def _(m, name):
    x = m.tensor(ANY, special=m.flag())
    dims = m.pick(m.dim(x), list(range(x.ndim)), list({0, x.ndim - 1}))
    return _function(name), x, dims, m.flag()


@case("max min argmax argmin")
def _(m, name):
    x = m.tensor(NUMBERS, special=m.flag())
    return lambda x, *args: (_function(name)(x), _function(name)(x, *args)), x, m.dim(x), m.flag()


@case("mean prod logsumexp")
def _(m, name):
    x = m.tensor(special=m.flag() and name != "prod")
    return _function(name), x, m.dim(x), m.flag()


@case("var std var_mean std_mean")
def _(m, name):
    x = m.tensor(shape=[m.size() + 1, m.size() + 1])
    return partial(_function(name), dim=m.pick(None, 0, 1), correction=m.below(2), keepdim=m.flag()), x


@case("linalg_vector_norm")
def _(m, name):
    x = m.tensor()
    return torch.linalg.vector_norm, x, m.pick(0, 1, 2, 3, torch.inf), m.pick(None, m.dim(x)), m.flag()


@case("cumsum cumprod")
def _(m, name):
    x = m.tensor(ANY)
    return _function(name), x, m.dim(x)


def _advanced_index(m, x):
    block = [m.pick(1, 2, 5, 17) for _ in range(m.pick(1, 2))]
    chosen = {m.below(x.ndim), m.below(x.ndim)}
    return tuple(
        m.indices([m.pick(1, n, n) for n in block], size, negative=True) if dim in chosen else slice(None)
        for dim, size in enumerate(x.shape)
    )


@case("index")
def _(m, name):
    x = m.tensor(ANY)
    return operator.getitem, x, _advanced_index(m, x)


@case("index_put index_put_ _index_put_impl_")
def _(m, name):
    x = m.tensor(NUMBERS)
    index = _advanced_index(m, x)
    accumulate = m.flag()
    # With repeated indices torch's winner depends on the layout, so they all write the same.
    values = m.broadcasting(x[index]) if accumulate else m.like(x)[index]
    tensors = [i if torch.is_tensor(i) else None for i in index]
    return getattr(torch.ops.aten, name), x, tensors, values, accumulate


@case("index_select index_add index_add_ index_copy index_copy_ index_fill index_fill_")
def _(m, name):
    x = m.tensor(NUMBERS)
    dim = m.dim(x)
    index = m.indices([m.size()], x.shape[dim])
    last = {"sel": [], "fil": [3]}.get(name[6:9], [m.like(x).index_select(dim, index)])
    return getattr(torch.Tensor, name), x, dim, index, *last


@case("gather scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_")
def _(m, name):
    x = m.tensor(NUMBERS)
    dim = m.dim(x)
    shape = [1 + m.below(size) for size in x.shape]
    shape[dim] = m.size()
    arguments = [x, dim, m.indices(shape, x.shape[dim])]
    function = getattr(torch.Tensor, name)
    if "reduce" in name:
        function = partial(function, reduce=m.pick("sum", "mean", "amax", "amin"), include_self=m.flag())
    return function, *arguments, *([] if name == "gather" else [m.tensor(x.dtype, shape)])


@case("take")
def _(m, name):
    x = m.tensor(ANY)
    return torch.take, x, m.indices(m.shape(), x.numel(), negative=True)


@case("cat")
def _(m, name):
    x = m.tensor(ANY)
    dim = m.dim(x)
    return torch.cat, [x, m.like(x, ANY).narrow(dim, 0, m.below(x.shape[dim])), m.like(x)], dim


@case("flip roll tril triu")
def _(m, name):
    x = m.tensor(ANY, m.shape(2, 3))
    amount = m.below(9) - 4
    return _function(name), x, *{"flip": [[m.dim(x)]], "roll": [amount, m.dim(x)]}.get(name, [amount])


@case("searchsorted bucketize")
def _(m, name):
    batch = [] if name == "bucketize" else m.pick([], [3])
    rows = m.tensor(NUMBERS, [*batch, m.pick(1, 5, 64, 65, 300)]).sort().values.contiguous()
    values = m.tensor(rows.dtype, [*batch, m.size()], special=True).contiguous()
    return partial(_function(name), right=m.flag()), *(
        (values, rows) if name == "bucketize" else (rows, values)
    )


@case("sort")
def _(m, name):
    x = m.tensor(ANY, m.pick(m.shape(), [m.pick(129, 500)]), special=True)
    return partial(torch.sort, dim=m.dim(x), descending=m.flag(), stable=True), x


@case("topk kthvalue median")
def _(m, name):
    x = m.tensor()
    dim = m.dim(x)
    return _function(name), x, *([] if name == "median" else [1 + m.below(x.shape[dim])]), dim


@case("mm bmm addmm baddbmm mv dot")
def _(m, name):
    batch, (rows, terms, columns) = [m.pick(1, 3)] * (name[0] == "b"), (m.size() for _ in range(3))
    a = m.tensor(FLOATS, [terms] if name == "dot" else [*batch, rows, terms])
    b = m.tensor(a.dtype, [terms] if name in ("mv", "dot") else [*batch, terms, columns])
    if "add" in name:
        return (
            partial(_function(name), alpha=m.pick(1, 0.5), beta=m.pick(1, 0, 2)),
            m.broadcasting(a @ b),
            a,
            b,
        )
    return _function(name), a, b


@case("convolution convolution_backward")
def _(m, name):
    space, groups, inputs, outputs = m.pick(1, 2, 2), m.pick(1, 1, 2), m.pick(1, 3, 4), m.pick(1, 5, 16)
    x = m.tensor(FLOATS, [m.pick(1, 3), groups * inputs, *(5 + m.below(6) for _ in range(space))])
    weight = m.tensor(x.dtype, [groups * outputs, inputs, *(1 + m.below(3) for _ in range(space))])
    stride, dilation = m.pick(1, 1, 2, 3), m.pick(1, 1, 2)
    if m.pick(False, False, True):
        x, weight = x[:, :groups].repeat_interleave(outputs, 1), weight / 4
        options = stride, m.below(3), m.below(max(stride, dilation)), groups, dilation
        return (
            with_gradients(F.conv_transpose1d if space == 1 else F.conv_transpose2d),
            x / 4,
            weight,
            None,
            *options,
        )
    options = stride, m.below(3), dilation, groups
    convolve = F.conv1d if space == 1 else F.conv2d
    return with_gradients(convolve), x / 4, weight / 4, m.tensor(x.dtype, [groups * outputs]), *options


@case("avg_pool2d avg_pool2d_backward")
def _(m, name):
    return (
        with_gradients(F.avg_pool2d),
        m.tensor(shape=[*m.shape(1, 2), 7, 10]),
        m.pick(2, (3, 2)),
        m.pick(None, 1),
    )


@case("max_pool2d_with_indices max_pool2d_with_indices_backward")
def _(m, name):
    x = m.tensor(shape=[*m.shape(1, 2), 7, 10], special=m.flag()).round()
    options = m.pick(2, 3, (3, 2)), m.pick(None, 1, 2, 3), m.below(2), m.pick(1, 1, 2), m.flag()
    return lambda *args: (with_gradients(F.max_pool2d)(*args), F.max_pool2d(*args, True)), x, *options


@case("_softmax _softmax_backward_data _log_softmax _log_softmax_backward_data")
def _(m, name):
    x = m.tensor()
    return with_gradients(torch.log_softmax if "log" in name else torch.softmax), x, m.dim(x)


@case("_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention_for_cpu_backward")
def _(m, name):
    heads, queries, keys, width = [m.pick(1, 2), m.pick(1, 3)], m.size(), m.size(), m.pick(1, 4, 17)
    q, k, v = (
        m.tensor(torch.float64, [*heads, n, width]).clone(memory_format=torch.contiguous_format)
        for n in (queries, keys, keys)
    )
    hidden = m.tensor(torch.bool, [queries, m.pick(1, keys)]).expand(-1, keys)
    mask = m.pick(None, ~hidden, hidden.double() * -1e30)
    options = {"attn_mask": mask, "is_causal": mask is None and m.flag(), "scale": m.pick(None, 0.3)}
    return with_gradients(lambda *args: F.scaled_dot_product_attention(*args, **options)), q, k, v


@case("native_layer_norm native_layer_norm_backward")
def _(m, name):
    x = m.tensor(shape=[*m.shape(0, 1, 2), m.size() + 3])
    shape = x.shape[-m.pick(1, x.ndim) :]
    return with_gradients(F.layer_norm), x, shape, *(m.pick(None, m.tensor(x.dtype, shape)) for _ in range(2))


@case("embedding_dense_backward")
def _(m, name):
    table = m.tensor(shape=m.shape(2))
    embed = partial(F.embedding, padding_idx=m.pick(None, 0), scale_grad_by_freq=m.flag())
    return with_gradients(embed), m.indices(m.shape(1, 2), len(table)), table


@case("mse_loss mse_loss_backward huber_loss huber_loss_backward smooth_l1_loss smooth_l1_loss_backward")
def _(m, name):
    x, name = m.tensor(), name.removesuffix("_backward")
    options = {"huber_loss": {"delta": 0.6}, "smooth_l1_loss": {"beta": 0.6}}.get(name, {})
    return (
        with_gradients(partial(getattr(F, name), reduction=m.pick("none", "mean", "sum"), **options)),
        x,
        m.like(x),
    )
