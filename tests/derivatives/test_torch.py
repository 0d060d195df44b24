import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import batchify

torch = pytest.importorskip("torch")
vmap = batchify.torch.vmap


def tensors(*shapes, device="cpu", dtype=torch.float64):
    torch.manual_seed(0)
    options = {"dtype": dtype, "device": device, "requires_grad": True}
    return [torch.randn(shape, **options) for shape in shapes]


def solved(a, x, scale=2.0):
    y = np.linalg.solve(a @ a.T + np.eye(2), x)
    if y[0] > 0:
        y = y * np.sqrt(y[0])
    return scale * y, y @ y, np.argmax(y)


def test_values_and_gradients_match_pytorch(device):
    a, x = tensors((2, 2), (5, 2), device=device)
    y, size, position = vmap(solved, (None, 0))(a, x)
    theirs = torch.linalg.solve(a @ a.T + torch.eye(2, device=device), x.T).T
    theirs = theirs * torch.where(theirs[:, :1] > 0, theirs[:, :1], 1).sqrt()
    assert y.device == x.device
    assert not position.requires_grad
    torch.testing.assert_close((y, position), (2 * theirs, theirs.argmax(1)))
    torch.testing.assert_close(
        torch.autograd.grad(y.sum() + size.prod(), (a, x)),
        torch.autograd.grad(2 * theirs.sum() + theirs.square().sum(1).prod(), (a, x)),
    )


@pytest.mark.parametrize(
    ("in_axes", "out_axes", "shapes"),
    [((0, 0), 0, [(3, 2, 2), (3, 2)]), ((None, 1), (-1, 0, 0), [(2, 2), (2, 3)])],
)
def test_gradcheck(in_axes, out_axes, shapes):
    f = vmap(batchify.batched(solved, engine="replay"), in_axes, out_axes)
    assert torch.autograd.gradcheck(f, tensors(*shapes))
    assert torch.autograd.gradgradcheck(f, tensors(*shapes), fast_mode=True)


def test_complex_gradients_follow_pytorch():
    f = vmap(lambda z, w: (np.exp(z) * np.conj(w), abs(z @ w)))
    assert torch.autograd.gradcheck(f, tensors((2, 3), (2, 3), dtype=torch.complex128))


@dataclass
class Spring:
    stiffness: object
    rest: float
    power: int


def test_structs_keywords_and_results_without_an_axis():
    def energy(spring, *, x):
        stretched = spring.stiffness * (x - spring.rest) ** spring.power
        return {"energy": stretched, "x": x, "compliance": 1 / spring.stiffness}

    f = vmap(energy, (None,), {"energy": 0, "x": 0, "compliance": None})
    k, x = tensors((), (3,))
    assert f(Spring(k, 0.5, 2), x=x)["x"].data_ptr() != x.data_ptr()
    assert torch.autograd.gradcheck(
        lambda k, x: tuple(f(Spring(k, 0.5, 2), x=x).values()), (k, x)
    )


def test_a_sum_over_items():
    f = vmap(batchify.batched(lambda w, x: np.sin(w @ x), reduce="sum"), (None, 0))
    assert torch.autograd.gradcheck(f, tensors((2,), (4, 2)))
    with pytest.raises(ValueError, match="reduce the result in PyTorch"):
        vmap(batchify.batched(np.sin, reduce="max"))


def test_the_backward_pass_draws_the_same_numbers():
    (sigma,) = tensors((4,), dtype=torch.float32)
    f = vmap(lambda sigma, rng: sigma * rng.normal(), (0, None))
    rng = np.random.default_rng(0)
    drawn = f(sigma, rng)
    assert not torch.equal(drawn, f(sigma, rng))
    for _ in range(2):
        (slope,) = torch.autograd.grad(drawn.sum(), sigma, retain_graph=True)
        torch.testing.assert_close(slope * sigma, drawn)


def test_an_unused_result_adds_nothing():
    x = torch.tensor([0.0, -1.0], requires_grad=True)
    vmap(lambda x: (3 * x, np.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_changed_input_is_noticed():
    x = 1 * tensors((3,))[0]
    y = pickle.loads(pickle.dumps(vmap(np.sin)))(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
