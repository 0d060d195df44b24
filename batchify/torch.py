"""NumPy functions as PyTorch operations. PyTorch is loaded only when one is made."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

__all__ = ["vmap"]


def vmap(
    f: _Callable[..., _Any], in_axes: _Any = 0, out_axes: _Any = 0
) -> _Callable[..., _Any]:
    """As `batchify.vmap`, but from tensors to tensors, with PyTorch's autograd.

    The backward pass is the derivative of `f`, as a kernel of its own. It can be
    differentiated again. Tensors stay on their device, and inputs are not copied.

    >>> import torch
    >>> x = torch.tensor([[3.0, 4.0]], requires_grad=True)
    >>> batchify.torch.vmap(np.linalg.norm)(x).sum().backward()
    >>> x.grad
    tensor([[0.6000, 0.8000]])
    """
    from batchify._api.pytorch import TorchFunction

    return TorchFunction(f, in_axes, out_axes)
