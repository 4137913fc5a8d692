"""Fuzzy c-means (FCM), plain and with feature reduction and weighting (FCM-FRWS). The fuzzifier m is 2."""

from dataclasses import dataclass

import numpy as np

_BLOCK_SIZE = 8192
"""Points per block, chosen so that each pass fits in the CPU cache."""
_EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class Clusters:
    memberships: np.ndarray
    """(clusters, points); each column sums to 1."""
    centers: np.ndarray
    """(clusters, features), including eliminated features."""
    weights: np.ndarray
    """One per feature, summing to 1; 0 for an eliminated feature."""
    iterations: int


def fit_fuzzy_c_means(
    features: np.ndarray,
    cluster_count: int,
    *,
    weighted: bool,
    max_iterations: int = 15,
    tolerance: float = 1e-5,
) -> Clusters:
    """Cluster the columns of `features`, shape (features, points), which must not be negative if `weighted`.

    With δ each feature's mean over its variance, FCM-FRWS repeats

        u ∝ 1 / Σⱼ δⱼ wⱼ (xⱼ - vⱼ)²        wⱼ ∝ exp(-(c/n) δⱼ Σ u² (xⱼ - vⱼ)²) / δⱼ

    and eliminates a feature whose weight falls under 1/√(nd). Plain FCM holds δw at 1. Centers are
    initialized from quantiles of the first feature, without a seed. Iteration stops when every center moves
    by less than `tolerance`.
    """
    feature_count, point_count = features.shape
    basis, mean = _build_basis(features)
    variance = basis[feature_count:-1].mean(1, dtype=np.float64)
    is_varying = variance > _EPSILON
    weighted = weighted and bool(is_varying.any())
    delta = np.where(is_varying, mean / np.maximum(variance, _EPSILON), 1)
    weights = is_varying / is_varying.sum() if weighted else np.full(feature_count, 1 / feature_count)
    centers = _initialize_centers(basis[:feature_count], cluster_count)
    memberships = np.empty((cluster_count, point_count), np.float32)
    iteration, max_shift = 0, np.inf
    while iteration < max_iterations and max_shift >= tolerance:
        moments = _update_memberships(memberships, basis, centers, delta * weights if weighted else weights)
        sums, squared_sums, mass = np.split(moments, [feature_count, 2 * feature_count], axis=1)
        previous_centers, centers = centers, sums / np.maximum(mass, _EPSILON)
        if weighted:
            weights = _update_weights(
                weights, delta, (squared_sums - centers * sums).sum(0), cluster_count, point_count
            )
        iteration, max_shift = iteration + 1, np.abs(centers - previous_centers).max()
    return Clusters(memberships, centers + mean, weights, iteration)


def _build_basis(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rows x, x² and 1 of the centered features, and their mean.

    In this basis, distances and moments are matrix products.
    """
    feature_count, point_count = features.shape
    mean = features.mean(1, dtype=np.float64)
    basis = np.empty((2 * feature_count + 1, point_count), np.float32)
    np.subtract(features, mean[:, None].astype(features.dtype), out=basis[:feature_count])
    np.square(basis[:feature_count], out=basis[feature_count:-1])
    basis[-1] = 1
    return basis, mean


def _initialize_centers(features: np.ndarray, cluster_count: int) -> np.ndarray:
    sample = features[:, :: max(features.shape[1] // _BLOCK_SIZE, 1)]
    order = np.argsort(sample[0], kind="stable").repeat(cluster_count).reshape(cluster_count, -1)
    return sample[:, order].mean(2, dtype=np.float64).T


def _update_memberships(
    memberships: np.ndarray, basis: np.ndarray, centers: np.ndarray, metric: np.ndarray
) -> np.ndarray:
    """Fill `memberships`, and return each cluster's Σ u² of every row of `basis`."""
    rows = [-2 * metric * centers, np.broadcast_to(metric, centers.shape), (centers**2 @ metric)[:, None]]
    distance_matrix = np.hstack(rows).astype(np.float32)
    min_distance = np.full(_BLOCK_SIZE, _EPSILON, np.float32)
    moments = np.zeros(distance_matrix.shape)
    for start in range(0, basis.shape[1], _BLOCK_SIZE):
        block = basis[:, start : start + _BLOCK_SIZE]
        affinity = distance_matrix @ block
        np.maximum(
            affinity, min_distance[: block.shape[1]], out=affinity
        )  # Rounding can make a distance negative.
        np.divide(1, affinity, out=affinity)
        block_memberships = np.divide(
            affinity, affinity.sum(0), out=memberships[:, start : start + _BLOCK_SIZE]
        )
        moments += np.square(block_memberships, out=affinity) @ block.T
    return moments


def _update_weights(
    weights: np.ndarray, delta: np.ndarray, scatter: np.ndarray, cluster_count: int, point_count: int
) -> np.ndarray:
    is_active = weights > 0
    log_weights = np.where(is_active, -cluster_count / point_count * delta * scatter - np.log(delta), -np.inf)
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    weights[weights < min(1 / np.sqrt(point_count * is_active.sum()), weights.max())] = 0
    return weights / weights.sum()
