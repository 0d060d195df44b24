"""NumPy functions as PyTorch operations. PyTorch is loaded only when one is made."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

__all__ = ["vmap"]


def vmap(
    f: _Callable[..., _Any], in_axes: _Any = 0, out_axes: _Any = 0
) -> _Callable[..., _Any]:
    """Map a NumPy function over PyTorch tensors, with PyTorch's autograd.

    The backward pass is the derivative of `f`, and can be differentiated again. Only
    the inputs are saved, so it computes `f` once more. It takes one kernel for the
    mapped tensors and one for the shared ones. Tensors stay on their device, and inputs
    are not copied. PyTorch is not installed with batchify.

    Parameters
    ----------
    f : callable
        A function of one item. If it is `batched`, its ``engine`` and ``reduce="sum"``
        apply.
    in_axes, out_axes
        As in `vmap`.

    Examples
    --------
    >>> import torch
    >>> x = torch.tensor([[3.0, 4.0]], requires_grad=True)
    >>> batchify.torch.vmap(np.linalg.norm)(x).sum().backward()
    >>> x.grad
    tensor([[0.6000, 0.8000]])
    """
    from batchify._api.pytorch import TorchFunction

    return TorchFunction(f, in_axes, out_axes)
