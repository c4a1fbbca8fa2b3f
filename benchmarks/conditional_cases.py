"""Rows in which x and y are independent given z, or depend on each other by `strength`."""

import numpy as np

CASES = [
    "curved",
    "product",
    "five numbers",
    "twenty numbers",
    "spread",
    "close",
    "labels",
    "many labels",
    "mixed",
    "rare",
]
EFFECTS = ["line", "square", "wave", "switch"]


def conditional_case(case, n, seed, effect="line", strength=0.0):
    """x, y and the columns of z. Labels are whole numbers from 0."""
    random = np.random.default_rng(seed)
    z, (u, v) = list(random.normal(size=(5, n))), random.normal(size=(2, n))
    label = random.integers(5, size=n)
    steps = random.normal(size=(2, 200))
    switch = np.sign(label - 1.5) if case in ("labels", "mixed") else np.sign(z[0])
    v = (
        v
        + strength
        * {
            "line": u,
            "square": (u**2 - 1) / 2**0.5,
            "wave": 1.4 * np.sin(2.5 * u),
            "switch": u * switch,
        }[effect]
    )
    if case == "curved":
        return np.sin(2 * z[0]) + 0.5 * u, z[0] ** 2 + np.sin(2 * z[0]) + 0.5 * v, z[:1]
    if case == "product":
        return z[0] * z[1] + u, np.sin(z[0] + z[1]) + z[0] * z[1] + v, z[:2]
    if case == "five numbers":
        return np.tanh(sum(z) / 2) + u, sum(np.abs(z)) / 2 + z[0] + v, z
    if case == "twenty numbers":
        z += list(random.normal(size=(15, n)))
        return sum(z) / 2 + u, sum(z) / 2 + v, z
    if case == "spread":
        return np.exp(z[0] / 2) * u, np.exp(z[0] / 2) * v, z[:1]
    if case == "close":
        return np.exp(z[0] + 0.1 * u), z[0] + 0.1 * v, z[:1]
    if case == "labels":
        other = random.integers(4, size=n)
        x, y = steps[:, 4 * label + other] + (u, v)
        return np.digitize(x, (-1, 0, 1)), np.digitize(y, (-0.5, 0.5)), [label, other]
    if case == "many labels":
        label = random.integers(200, size=n)
        return steps[0, label] + u, steps[0, label] + v, [label]
    if case == "mixed":
        shared = steps[0, label] * z[0] + steps[1, label] + np.cos(2 * z[1])
        return np.digitize(shared + u, (-1, 1)), shared + v, [*z[:2], label]
    return (z[0] + u > 3).astype(int), (z[0] + v > 3).astype(int), z[:1]
