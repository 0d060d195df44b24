"""Bend a rubber beam under its own weight, by finite elements and Newton's method.

    python examples/elasticity.py [--cells 4] [--check] [--picture beam.png]

Only the energy of one tetrahedron is written down. Its gradient and Hessian are derived
from that, and added into the residual and the sparse tangent in the same kernel.
"""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from batchify import Batched, batched, grad, hessian

LAMBDA, MU, LENGTH = 1.5, 1.0, 5  # Lamé's constants, and a beam of LENGTH x 1 x 1.


@dataclass
class Element:
    nodes: np.ndarray  # Its 4 corners.
    rest: np.ndarray  # Their positions before the load.
    slots: np.ndarray  # Where its 12 x 12 entries lie in the tangent's data.


def energy(u: np.ndarray, rest: np.ndarray, gravity: float) -> float:
    """Of a neo-Hookean tetrahedron whose corners have moved by `u`."""
    edges = rest[1:] - rest[0]
    volume = abs(np.linalg.det(edges)) / 6
    F = np.eye(3) + np.linalg.solve(edges, u[1:] - u[0]).T
    log_j = np.log(np.linalg.det(F))
    strain = MU / 2 * (np.sum(F * F) - 3) - MU * log_j + LAMBDA / 2 * log_j**2
    return volume * (strain + gravity * u[:, 2].mean())


@batched
def assemble(
    element: Element,
    displacement: np.ndarray,
    gravity: float,
    residual: np.ndarray,
    tangent: np.ndarray,
) -> None:
    state = displacement[element.nodes], element.rest, gravity
    np.add.at(residual, element.nodes, grad(energy)(*state))
    np.add.at(tangent, element.slots, hessian(energy)(*state).reshape(12, 12))


def mesh(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The points, and 6 tetrahedra for each cube: one for each way along its edges."""
    shape = LENGTH * cells + 1, cells + 1, cells + 1
    points = np.indices(shape).reshape(3, -1).T / cells
    numbers = np.arange(len(points)).reshape(shape)
    steps = numbers[1, 0, 0], numbers[0, 1, 0], numbers[0, 0, 1]
    ways = np.cumsum([[0, *order] for order in itertools.permutations(steps)], axis=1)
    return points, (numbers[:-1, :-1, :-1].reshape(-1, 1, 1) + ways).reshape(-1, 4)


def sparsity(tetrahedra: np.ndarray) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """A matrix of zeros with room for every element, and each element's slots."""
    size = 3 * (tetrahedra.max() + 1)
    unknowns = (3 * tetrahedra[..., None] + np.arange(3)).reshape(-1, 12)
    entries = unknowns[:, :, None] * size + unknowns[:, None, :]
    distinct, slots = np.unique(entries.ravel(), return_inverse=True)
    rows, columns = divmod(distinct, size)
    starts = np.searchsorted(rows, np.arange(size + 1))
    matrix = scipy.sparse.csr_array((np.zeros(len(distinct)), columns, starts))
    return matrix, slots.reshape(entries.shape)


def solve(cells: int, gravity: float, device: str = "cpu") -> tuple[np.ndarray, list]:
    """The displacement of each point, and the residual's norm before each step."""
    points, tetrahedra = mesh(cells)
    tangent, slots = sparsity(tetrahedra)
    elements = Element(tetrahedra, points[tetrahedra], slots)
    batch = Batched.from_arrays(elements).to(device)
    free = np.flatnonzero(np.repeat(points[:, 0] > 0, 3))  # One end is clamped.
    displacement, norms = np.zeros_like(points), []
    for _ in range(30):
        residual = np.zeros_like(points)
        tangent.data[:] = 0
        assemble(batch, displacement, gravity, residual, tangent.data)
        norms.append(np.linalg.norm(residual.flat[free]))
        if norms[-1] < 1e-8 * norms[0] + 1e-13:
            return displacement, norms
        stiffness = tangent[free][:, free].tocsc()
        step = scipy.sparse.linalg.spsolve(stiffness, residual.flat[free])
        displacement.flat[free] -= step
    raise RuntimeError("Newton's method did not converge: try less gravity.")


def check(cells: int, device: str) -> None:
    """Under a tiny load the rubber is linear, and must bend as in scikit-fem."""
    import skfem
    from skfem.models.elasticity import linear_elasticity

    gravity, (points, tetrahedra) = 1e-8, mesh(cells)
    beam = skfem.MeshTet(points.T.copy(), tetrahedra.T.copy())
    basis = skfem.Basis(beam, skfem.ElementVector(skfem.ElementTetP1()))
    stiffness = linear_elasticity(LAMBDA, MU).assemble(basis)
    load = skfem.LinearForm(lambda v, _: -gravity * v[2]).assemble(basis)
    clamped = basis.get_dofs(lambda x: x[0] == 0)
    theirs = skfem.solve(*skfem.condense(stiffness, load, D=clamped))[basis.nodal_dofs]
    ours, _ = solve(cells, gravity, device)
    np.testing.assert_allclose(ours, theirs.T, atol=1e-5 * abs(theirs).max())
    print("Under a light load the displacements agree with scikit-fem.")


def draw(cells: int, displacement: np.ndarray, norms: list, path: str) -> None:
    import matplotlib.pyplot as plt

    points, tetrahedra = mesh(cells)
    in_front = points[tetrahedra, 1] == 0
    faces = tetrahedra[in_front & (in_front.sum(1, keepdims=True) == 3)].reshape(-1, 3)
    x, _, z = (points + displacement).T
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(8, 3.2), width_ratios=[2, 1], layout="constrained"
    )
    left.triplot(points[:, 0], points[:, 2], faces, color="0.85", linewidth=0.6)
    left.triplot(x, z, faces, color="orangered", linewidth=0.8)
    left.set(aspect="equal", title="The beam's side, at rest and bent")
    right.semilogy(norms, "o-")
    right.set(title="Residual", xlabel="Newton step")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cells", type=int, default=4, help="across the beam")
    parser.add_argument("--gravity", type=float, default=0.004)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--picture", metavar="FILE")
    options = parser.parse_args()

    displacement, norms = solve(options.cells, options.gravity, options.device)
    for step, norm in enumerate(norms):
        print(f"step {step}: residual {norm:.1e}")
    print(f"The tip sinks by {-displacement[:, 2].min():.4f}")
    if options.check:
        check(options.cells, options.device)
    if options.picture:
        draw(options.cells, displacement, norms, options.picture)


if __name__ == "__main__":
    main()
