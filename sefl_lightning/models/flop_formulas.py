"""What each of PyTorch's operators costs, by name. A formula takes the output, then the inputs."""

from collections.abc import Callable
from math import ceil, log2, prod
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
Formula = Callable[..., float]

# Four multiply-adds, one for each neighbour.
BILINEAR_SAMPLE = 8
# Two boxes' overlap (9), their union (2), the ratio and its test.
BOX_PAIR = 13
# Maximum, shift, exponential, sum and division.
SOFTMAX = 5
# Mean, centring, variance (2), scaling, weight and bias.
NORMALISATION = 7


def tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def reads_and_writes(out: object, *args: object, **kwargs: object) -> int:
    return sum(tensor.numel() for tensor in tensors((out, args, kwargs)))


def per_element(flops: int) -> Formula:
    """Of the largest tensor: a pointwise operator's output, or a reduction's input."""
    return lambda *args, **_: flops * max((tensor.numel() for tensor in tensors(args)), default=0)


def _per_output(flops: int) -> Formula:
    return lambda out, *_, **__: flops * out.numel()


def _each(names: str, formula: Formula) -> dict[str, Formula]:
    return dict.fromkeys(names.split(), formula)


def _matrix_product(out: Tensor, left: Tensor, right: Tensor, *_: Any, **__: Any) -> int:
    if right.layout != torch.strided:
        return 2 * left.shape[-2] * right._nnz()
    entries = left.numel() if left.layout == torch.strided else left._nnz()
    return 2 * entries * (right.shape[-1] if right.dim() > 1 else 1)


def _trilinear(out: Tensor, *args: Any) -> int:
    """The first two factors are contracted, and then the third."""
    factors, gaps, summed = args[:3], args[3:6], args[6]
    shapes = [list(factor.shape) for factor in factors]
    for shape, missing in zip(shapes, gaps, strict=True):
        for dim in sorted(missing):
            shape.insert(dim, 1)
    sizes = torch.broadcast_shapes(*shapes)
    left = (size for dim, size in enumerate(sizes) if dim not in summed or dim not in gaps[2])
    return 2 * (prod(sizes) + prod(left))


def _deformable(out: Tensor, maps: Tensor, weight: Tensor, *_: Any) -> int:
    samples = out[:, 0].numel() * maps.shape[1] * weight[0, 0].numel()
    return 2 * out.numel() * weight[0].numel() + BILINEAR_SAMPLE * samples


def _lstm_layer(out: Any, steps: Tensor, of_input: Tensor, of_state: Tensor, *_: Any) -> int:
    """For each unit: five activations, three multiplications and an addition."""
    weights, units = of_input.numel() + of_state.numel(), of_state.shape[1]
    return prod(steps.shape[:-1]) * (2 * weights + 9 * units)


def _attention(out: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    """Scaled queries and keys, two products and a softmax. Shapes end in (tokens, width)."""
    scores = prod(query.shape[:-1]) * key.shape[-2]
    return query.numel() + key.numel() + scores * (2 * (key.shape[-1] + value.shape[-1]) + SOFTMAX)


def _self_attention(sequences: Tensor, width: int, heads: int) -> int:
    """With its four projections. The sequences may differ in length."""
    split = (own.unflatten(1, (heads, -1)).transpose(0, 1) for own in sequences.unbind())
    return 8 * width * sequences.numel() + sum(_attention(None, own, own, own) for own in split)


def _encoder_layer(out: Tensor, sequences: Tensor, width: int, heads: int, *args: Any) -> int:
    gelu, hidden, tokens = args[4], len(args[11]), sequences.numel() // width
    rest = 4 * width * hidden + gelu * hidden + 2 * NORMALISATION * width
    return _self_attention(sequences, width, heads) + tokens * rest


def _pooling(dims: int) -> Formula:
    def formula(out: Any, maps: Tensor, kernel: list[int], *_: Any) -> int:
        return tensors(out)[0].numel() * prod(kernel * (dims // len(kernel)))

    return formula


def _batch_norm(out: Any, maps: Tensor, weight: Any, bias: Any, mean: Any, *_: Any) -> int:
    return maps.numel() * (NORMALISATION if mean is None else 2)


def _fft(out: Tensor, signal: Tensor, dims: list[int], *_: Any) -> float:
    """5 N log2 N, and half of that for a real signal."""
    whole = signal if out.is_complex() else out
    length = prod(whole.shape[dim] for dim in dims)
    return (5 if whole.is_complex() else 2.5) * whole.numel() * log2(length)


def _comparisons(values: Tensor, kept: int) -> int:
    return values.numel() * ceil(log2(max(kept, 2)))


def _sort(out: Any, values: Tensor, dim: int = -1, *_: Any, **kwargs: Any) -> int:
    return _comparisons(values, torch.atleast_1d(values).shape[kwargs.get("dim", dim)])


def _factorisation(long: float, short: float) -> Formula:
    """long * m * n^2 + short * n^3 for each matrix, whose longer side is m."""

    def formula(out: Any, matrices: Tensor, *_: Any, **__: Any) -> float:
        n, m = sorted(matrices.shape[-2:])
        return prod(matrices.shape[:-2]) * (long * m * n**2 + short * n**3)

    return formula


def _substitution(triangles: int, matrix_at: int, first: Formula | None = None) -> Formula:
    """n^2 for each triangle and right-hand side, after any factorisation."""

    def formula(out: Any, *args: Any, **_: Any) -> float:
        matrix, sides = args[matrix_at], tensors(out)[0]
        return triangles * matrix.shape[-1] * sides.numel() + (first(out, matrix) if first else 0)

    return formula


def _roi_align(out: Tensor, maps: Tensor, boxes: Tensor, scale: float, *args: Any) -> int:
    height, width, ratio, aligned = args
    if ratio > 0:
        return int(BILINEAR_SAMPLE * out.numel() * ratio**2)
    sides = ((boxes[:, 3:] - boxes[:, 1:3]) * scale).clamp(min=0 if aligned else 1)
    samples = (sides / torch.tensor([width, height])).ceil().prod(dim=1).sum()
    return BILINEAR_SAMPLE * prod(out.shape[1:]) * int(samples)


def _nms(out: Tensor, boxes: Tensor, scores: Tensor, *_: Any) -> int:
    """The worst case, in which every pair is compared."""
    return _sort(out, scores) + BOX_PAIR * len(boxes) * (len(boxes) - 1) // 2


# These hand on their first input's values. Views are known by their schema.
COPIES = frozenset(
    """
    _pack_padded_sequence _to_copy _to_dense _to_sparse _to_sparse_csr _unsafe_index _unsafe_view
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d block_diag cat
    channel_shuffle clone constant_pad_nd diag_embed embedding flip gather im2col index
    index_select masked_select pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d repeat replication_pad1d replication_pad2d replication_pad3d roll rot90
    squeeze stack t take transpose tril triu unsafe_split unsafe_split_with_sizes unsqueeze
    upsample_nearest1d upsample_nearest2d upsample_nearest3d as_strided detach
    _nested_tensor_from_mask to_padded_tensor
    """.split()  # noqa: SIM905
)
_CREATION_AND_WRITES = """
    _assert_async _assert_scalar _assert_tensor_metadata _efficientzerotensor _linalg_check_errors
    _local_scalar_dense _record_function_enter_new _record_function_exit
    _sparse_coo_tensor_with_dims_and_tensors arange bernoulli copy empty empty_like empty_strided
    eye fill full full_like index_copy index_fill lift_fresh_copy linspace masked_scatter
    max_unpool2d max_unpool3d new_empty new_empty_strided new_full new_ones new_zeros normal ones
    ones_like rand rand_like randint randint_like randn randn_like random randperm
    repeat_interleave resize scalar_tensor select_scatter set slice_scatter tril_indices
    triu_indices uniform zero zeros zeros_like _nested_tensor_from_mask_left_aligned
"""
# Reductions, and the pointwise operators that PyTorch does not tag as such in every form.
_ONE_PASS = """
    _prelu_kernel abs all amax amin any argmax argmin bincount celu col2im complex count_nonzero
    cummax cummin cumprod cumsum elu eq equal floor_divide ge gelu glu gt hardsigmoid hardswish
    hardtanh le leaky_relu log_sigmoid_forward lt masked_fill max mean min mish nansum ne nonzero
    prod rsub silu softplus sum threshold trace where
"""
_LU = _factorisation(1, -1 / 3)
_QR = _factorisation(4, -4 / 3)
_SVD = _factorisation(6, 20)

# Convolutions come from torch.utils.flop_counter's registry.
PRODUCTS: dict[str, Formula] = {
    **_each("mm bmm mv dot vdot _int_mm", _matrix_product),
    **_each(
        "addmm baddbmm addbmm addmv _addmm_activation _sparse_addmm",
        lambda out, bias, *args, **_: _matrix_product(out, *args),
    ),
    "addr": _per_output(2),
    "_trilinear": _trilinear,
    "conv_tbc": lambda out, steps, weight, *_: 2 * out.numel() * prod(weight.shape[:2]),
    "flex_attention": _attention,
    # Only TorchScript takes these two fast paths while we count.
    "_native_multi_head_attention": lambda out, x, key, value, *args: _self_attention(x, *args[:2]),
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "torchvision::deform_conv2d": _deformable,
}
POOLING: dict[str, Formula] = {
    **_each("max_pool2d_with_indices avg_pool2d", _pooling(2)),
    **_each("max_pool3d_with_indices avg_pool3d", _pooling(3)),
    **_each("_adaptive_avg_pool2d _adaptive_avg_pool3d", per_element(1)),
    **_each("adaptive_max_pool2d adaptive_max_pool3d", per_element(1)),
}
FORMULAS: dict[str, Formula] = {
    **dict.fromkeys([*COPIES, *_CREATION_AND_WRITES.split()], per_element(0)),
    **_each(_ONE_PASS, per_element(1)),
    **PRODUCTS,
    **POOLING,
    "mkldnn_rnn_layer": _lstm_layer,
    "native_batch_norm": _batch_norm,
    **_each("linalg_vector_norm norm dist addcmul addcdiv aminmax", per_element(2)),
    **_each("mse_loss smooth_l1_loss huber_loss lerp _weight_norm_interface", per_element(3)),
    **_each("var std var_mean std_mean logsumexp", per_element(4)),
    **_each("_softmax _safe_softmax _log_softmax _masked_softmax", per_element(SOFTMAX)),
    **_each("native_layer_norm native_group_norm", per_element(NORMALISATION)),
    **_each(
        """
        _upsample_bicubic2d_aa _upsample_bilinear2d_aa binary_cross_entropy
        binary_cross_entropy_with_logits bucketize isin kthvalue linalg_cross median multinomial
        nll_loss2d_forward nll_loss_forward searchsorted torchvision::roi_pool
        """,
        reads_and_writes,
    ),
    "upsample_linear1d": _per_output(BILINEAR_SAMPLE // 2),
    **_each("upsample_bilinear2d grid_sampler_2d", _per_output(BILINEAR_SAMPLE)),
    **_each("upsample_trilinear3d grid_sampler_3d", _per_output(2 * BILINEAR_SAMPLE)),
    "upsample_bicubic2d": _per_output(4 * BILINEAR_SAMPLE),
    # A write is free unless it adds to what is there.
    "index_put": lambda out, to, at, values, add=False: add and aten.index(to, at).numel(),
    "scatter": lambda out, to, dim, at, *_, reduce=None: at.numel() if reduce else 0,
    **_each(
        "scatter_add scatter_reduce index_add index_reduce",
        lambda out, to, dim, at, values, *_, **__: values.numel(),
    ),
    **_each(
        "_embedding_bag _embedding_bag_forward_only",
        lambda out, table, at, *_: at.numel() * table.shape[1],
    ),
    # A subtraction and a multiply-add for each coordinate of each pair.
    **_each(
        "_cdist_forward _euclidean_dist _pdist_forward",
        lambda out, points, *_: 3 * out.numel() * points.shape[-1],
    ),
    **_each("_fft_c2c _fft_r2c _fft_c2r", _fft),
    "sort": _sort,
    "topk": lambda out, values, kept, *_: _comparisons(values, kept),
    **_each("_unique2 unique_dim", lambda out, values, *_: _comparisons(values, values.numel())),
    # Leading terms. Those of the iterative methods (eig, eigh, svd, exp) are estimates.
    "linalg_cholesky_ex": _factorisation(0, 1 / 3),
    **_each("linalg_lu_factor_ex linalg_lu _linalg_det _linalg_slogdet", _LU),
    "linalg_inv_ex": _factorisation(0, 2),
    "cholesky_inverse": _factorisation(0, 2 / 3),
    "linalg_qr": _QR,
    "_linalg_eigh": _factorisation(0, 9),
    **_each("linalg_eig _linalg_eigvals", _factorisation(0, 25)),
    **_each("_linalg_svd linalg_pinv", _SVD),
    "linalg_matrix_exp": _factorisation(0, 10),
    "_linalg_solve_ex": _substitution(2, 0, _LU),
    "linalg_lstsq": lambda out, a, *_, **__: _QR(out, a) + 4 * a.shape[-2] * out[0].numel(),
    "linalg_lu_solve": _substitution(2, 0),
    "cholesky_solve": _substitution(2, 1),
    "linalg_solve_triangular": _substitution(1, 0),
    "triangular_solve": _substitution(1, 1),
    "torchvision::roi_align": _roi_align,
    "torchvision::nms": _nms,
}
