"""The dental arch as a smooth, symmetric curve in the occlusal plane."""

from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import OptimizeResult, least_squares
from scipy.spatial import KDTree

_ARC_LENGTHS = np.linspace(-110, 110, 221)


@dataclass(frozen=True)
class Arch:
    """A curve with heading `yaw + opening * tanh(s / bend)`.

    `s` is the arc length from the midline in millimetres, positive on the patient's left.
    `t` is the normal offset, positive in the buccal direction.
    """

    x: float = 0
    y: float = 0
    yaw: float = 0
    opening: float = 1.38
    bend: float = 22

    def compute_heading(self, s: np.ndarray | float) -> np.ndarray:
        return self.yaw + self.opening * np.tanh(np.divide(s, self.bend))

    def compute_tangent(self, s: np.ndarray | float) -> np.ndarray:
        tangent_angle = self.compute_heading(s)
        return np.stack([np.cos(tangent_angle), np.sin(tangent_angle)], -1)

    def compute_normal(self, s: np.ndarray | float) -> np.ndarray:
        return self.compute_tangent(s)[..., ::-1] * [1, -1]

    def to_xy(self, s: np.ndarray | float, t: np.ndarray | float = 0) -> np.ndarray:
        """Convert arch coordinates `s` and `t`, which are broadcast together, to (x, y)."""
        curve_points = np.stack([np.interp(s, _ARC_LENGTHS, axis) for axis in self._curve_tree.data.T], -1)
        return curve_points + np.expand_dims(t, -1) * self.compute_normal(s)

    def to_arch_coordinates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert `points` of shape (..., 2) to (s, t)."""
        nearest_indices = self._curve_tree.query(points)[1]
        s, offset = _ARC_LENGTHS[nearest_indices], points - self._curve_tree.data[nearest_indices]
        return s + (offset * self.compute_tangent(s)).sum(-1), (offset * self.compute_normal(s)).sum(-1)

    @cached_property
    def _curve_tree(self) -> KDTree:
        points = cumulative_trapezoid(self.compute_tangent(_ARC_LENGTHS), _ARC_LENGTHS, axis=0, initial=0)
        return KDTree(points - points[len(points) // 2] + [self.x, self.y])


def fit_arch(points: np.ndarray, left_probabilities: np.ndarray, prior: Arch | None = None) -> Arch:
    """Fit an arch to tooth voxels (n, 2) and their probabilities of lying on the patient's left.

    The parameters are regularized towards `prior`, or the default arch, which constrains partial arches.
    """
    step = len(points) // 250 + 1
    points, side = points[::step], 2 * left_probabilities[::step] - 1
    prior_mean = np.array(astuple(prior or Arch()))
    prior_weights = 1 / np.array([3, 6, 0.08, 0.15, 4] if prior else [1e3, 1e3, 0.2, 0.1, 2.5])

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        s, t = Arch(*parameters).to_arch_coordinates(points)
        overshoot = np.maximum(np.abs(s) - 68, 0)
        side_errors = np.minimum(s * np.sign(side), 0) * np.abs(side)
        residuals = np.concatenate([t, overshoot, 0.5 * side_errors])
        robust_errors = np.sign(residuals) * np.sqrt(np.log1p((residuals / 5) ** 2))
        return np.concatenate(
            [robust_errors * 12 / np.sqrt(len(points)), (parameters - prior_mean) * prior_weights]
        )

    def fit_from(guess: np.ndarray) -> OptimizeResult:
        bounds = [-np.inf, -np.inf, -1, 0.9, 12], [np.inf, np.inf, 1, 1.7, 36]
        return least_squares(
            compute_residuals, guess, bounds=bounds, x_scale=[1, 1, 0.03, 0.03, 1], ftol=1e-3
        )

    x, anterior_y = points[:, 0].mean() - 20 * side.mean(), points[:, 1].min()
    initial_guesses = (
        [prior_mean]
        if prior
        else [np.array([x, anterior_y - offset, *prior_mean[2:]]) for offset in (-3, 18)]
    )
    return Arch(*min(map(fit_from, initial_guesses), key=lambda result: result.cost).x.tolist())
