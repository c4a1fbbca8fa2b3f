"""Pairs of variables whose maximal correlation is known.

Each family maps (generator, n) to (x, y, truth). The truth is a closed form or, where there is
none, the second singular value of the exact joint distribution on a fine grid.
"""

from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import norm


def second_singular_value(joint):
    joint = joint[joint.sum(1) > 0][:, joint.sum(0) > 0]
    whitened = joint / np.sqrt(np.outer(joint.sum(1), joint.sum(0)))
    return np.linalg.svd(whitened, compute_uv=False)[1]


def gaussian(rho, f=None, g=None, power=1):
    """A Gaussian pair seen through f and g. An even function leaves the second mode, rho²."""

    def draw(rng, n):
        x, noise = rng.normal(size=(2, n))
        y = rho * x + np.sqrt(1 - rho**2) * noise
        return (f(x) if f else x), (g(y) if g else y), rho**power

    return draw


def cauchy(z):
    return np.tan(np.pi * (ndtr(z) - 0.5))


def rotated(z):
    return (ndtr(z) + 0.3) % 1


def outer_flipped(z):
    return np.where(abs(z) > 0.7, -z, z)


def zigzag(rho, teeth):
    """y is linear in a many-to-one Gaussian function of x."""

    def draw(rng, n):
        x = rng.random(n)
        z = ndtri(abs(2 * (x * teeth % 1) - 1))
        return x, rho * z + np.sqrt(1 - rho**2) * rng.normal(size=n), rho

    return draw


def function(f, noise=0.0):
    @cache
    def truth():
        signal = f(np.linspace(-1, 1, 500))
        edges = np.linspace(signal.min() - 4 * noise, signal.max() + 4 * noise, 300)
        return second_singular_value(np.diff(ndtr((edges - signal[:, None]) / noise)))

    def draw(rng, n):
        x = rng.uniform(-1, 1, n)
        return x, f(x) + noise * rng.normal(size=n), truth() if noise else 1.0

    return draw


def circle(rng, n):
    angle = rng.uniform(0, 2 * np.pi, n)
    return np.cos(angle), np.sin(angle), 1.0


def disc(rng, n):
    x, y, _ = circle(rng, n)
    radius = np.sqrt(rng.random(n))
    return radius * x, radius * y, 1 / 3


def cross(rng, n):
    x, y, _ = gaussian(0.8)(rng, n)
    return x, y * rng.choice([-1, 1], n), 0.64


def with_outlier(family):
    def draw(rng, n):
        x, y, truth = family(rng, n)
        x[0] = y[0] = 50.0
        return x, y, truth

    return draw


def table(make_joint):
    """Rows drawn from a joint distribution, as text labels in no meaningful order."""

    @cache
    def joint_and_truth():
        joint = make_joint(np.random.default_rng(0))
        return joint / joint.sum(), second_singular_value(joint)

    def draw(rng, n):
        joint, truth = joint_and_truth()
        cells = np.divmod(rng.choice(joint.size, n, p=joint.ravel()), joint.shape[1])
        x, y = (rng.permutation(m).astype(str)[c] for m, c in zip(joint.shape, cells, strict=True))
        return x, y, truth

    return draw


def margin(levels, tail):
    shares = np.arange(1.0, levels + 1) ** -tail
    return shares / shares.sum()


def modes(levels, strong=0.0, weak=0.0, tail=0.0, blocks=2):
    """y is x with chance `weak`, from x's block with chance `strong`, and else independent."""

    def make_joint(_):
        p, block = margin(levels, tail), np.arange(levels) % blocks
        within = np.outer(p, p / np.bincount(block, p)[block]) * (block[:, None] == block)
        return weak * np.diag(p) + strong * within + (1 - weak - strong) * np.outer(p, p)

    return table(make_joint)


def random_table(rows, columns, concentration):
    return table(lambda rng: rng.gamma(concentration, size=(rows, columns)))


def binned_gaussian(rho, rows, columns):
    def make_joint(_):
        x = ndtri((np.arange(rows * 20) + 0.5) / (rows * 20))
        edges = norm.ppf(np.linspace(0, 1, columns + 1))
        cells = np.diff(ndtr((edges - rho * x[:, None]) / np.sqrt(1 - rho**2)))
        return cells.reshape(rows, 20, columns).sum(1)

    return table(make_joint)


def rare_mode(levels, share, strong, weak):
    """Many weak modes, and one rare label that meets its match with chance `strong`."""

    def make_joint(_):
        joint = np.full((levels + 1, levels + 1), share * (1 - strong) / levels)
        joint[1:, 1:] = (weak * np.eye(levels) + (1 - weak) / levels) / levels
        joint[0, 0] = share * strong
        return joint

    return table(make_joint)


def with_typo(family):
    def draw(rng, n):
        x, y, truth = family(rng, n)
        x[0] = y[0] = "?"
        return x, y, truth

    return draw


def as_codes(family):
    """Labels written as whole numbers, whose order means nothing."""

    def draw(rng, n):
        x, y, truth = family(rng, n)
        return x.astype(int), y.astype(int), truth

    return draw


def rounded(rho, levels):
    """A Gaussian pair on a rating scale."""
    edges, z = np.linspace(-2, 2, levels + 1)[1:-1], ndtri((np.arange(4000) + 0.5) / 4000)
    cells = np.diff(ndtr((edges - rho * z[:, None]) / np.sqrt(1 - rho**2)), prepend=0, append=1)
    truth = second_singular_value(np.eye(levels)[np.digitize(z, edges)].T @ cells)

    def draw(rng, n):
        x, y, _ = gaussian(rho)(rng, n)
        return np.digitize(x, edges), np.digitize(y, edges), truth

    return draw


def group_means(levels, spread, tail, kind):
    """A number whose mean depends on a label, which is written as `kind`."""
    shares, means = margin(levels, tail), spread * np.random.default_rng(0).normal(size=levels)
    edges = np.linspace(means.min() - 4, means.max() + 4, 300)
    truth = second_singular_value(shares[:, None] * np.diff(ndtr(edges - means[:, None])))

    def draw(rng, n):
        x = rng.choice(levels, n, p=shares)
        return rng.permutation(levels).astype(kind)[x], means[x] + rng.normal(size=n), truth

    return draw


NUMERIC = {
    "independent": gaussian(0.0),
    "independent, one outlier": with_outlier(gaussian(0.0)),
    "Gaussian 0.3": gaussian(0.3),
    "Gaussian 0.6, log-normal margins": gaussian(0.6, np.exp, np.exp),
    "Gaussian 0.9": gaussian(0.9),
    "Gaussian 0.5, Cauchy margins": gaussian(0.5, cauchy, cauchy),
    "Gaussian 0.5, one outlier": with_outlier(gaussian(0.5)),
    "Gaussian 0.8, x squared": gaussian(0.8, np.square, power=2),
    "Gaussian 0.7, x rotated": gaussian(0.7, rotated),
    "Gaussian 0.7, both rearranged": gaussian(0.7, rotated, outer_flipped),
    "zigzag 0.6": zigzag(0.6, 2),
    "parabola": function(np.square),
    "sine": function(lambda x: np.sin(3 * np.pi * x)),
    "noisy sine": function(lambda x: np.sin(2 * np.pi * x), 0.7),
    "noisy step": function(np.sign, 1.0),
    "circle": circle,
    "disc": disc,
    "cross": cross,
}
CATEGORICAL = {
    "independent, 5 levels, one typo": with_typo(modes(5)),
    "independent, 50 levels": modes(50),
    "independent, long tails": modes(1000, tail=1.2),
    "2 levels": modes(2, 0.4),
    "5 levels, one typo": with_typo(modes(5, 0.5)),
    "one mode, 10 levels": modes(10, 0.5),
    "one mode, 50 levels": modes(50, 0.7),
    "one mode, long tails": modes(500, 0.6, tail=1.3),
    "four modes, 30 levels": modes(30, 0.6, blocks=5),
    "many weak modes, 10 levels": modes(10, weak=0.3),
    "many weak modes, 50 levels": modes(50, weak=0.3),
    "many modes, long tails": modes(500, weak=0.5, tail=1.1),
    "one strong and many weak": modes(30, 0.5, 0.15),
    "copy, 40 levels": modes(40, weak=1.0),
    "random 4 x 6": random_table(4, 6, 1.0),
    "random 15 x 20": random_table(15, 20, 0.3),
    "binned Gaussian, 20 x 8": binned_gaussian(0.7, 20, 8),
}


def variants(count):
    """Families like those above with random parameters, so that no constant fits one family."""
    rng = np.random.default_rng(0)
    numbers, labels, mixed = [], [], []
    for k in range(count):
        rho, levels = rng.uniform(0.2, 0.9), round(3 * 30 ** rng.random())
        strong, weak, _ = rng.dirichlet([1, 1, 1.5])
        tail, blocks = rng.choice([0, 0, 0.7, 1.2]), min(rng.integers(2, 6), levels)
        numbers.append(
            [
                gaussian(rho),
                gaussian(rho, rotated),
                gaussian(rho, np.square, power=2),
                zigzag(rho, 1 + k % 2),
                function(lambda x, k=k: np.sin((2 + k % 7) * x), 1.1 - rho),
            ][k % 5]
        )
        labels.append(
            [
                modes(levels, rho, tail=tail, blocks=blocks),
                modes(levels * (8 if tail > 1 else 1), weak=rho - 0.1, tail=tail),
                modes(levels, strong, weak, tail),
                random_table(2 + levels // 3, rng.integers(3, 16), 1.5 * (1 - rho)),
                binned_gaussian(rho, levels, rng.integers(3, 16)),
                rare_mode(2 + levels // 4, 0.01 + 0.04 * weak, 0.5 + rho / 2, rho / 2),
            ][k % 6]
        )
        mixed.append(
            [
                as_codes(labels[k // 4]),
                group_means(levels, rho, tail, str),
                group_means(levels, rho, tail, int),
                rounded(rho, rng.integers(3, 12)),
            ][k % 4]
        )
    return numbers, labels, mixed


# Families that had no part in setting the estimate's constants.
NEW_NUMERIC = {
    "Gaussian 0.15": gaussian(0.15),
    "Gaussian 0.45, cubed and negated": gaussian(0.45, lambda z: z**3, np.negative),
    "Gaussian 0.85, both folded": gaussian(0.85, abs, abs, power=2),
    "zigzag 0.8": zigzag(0.8, 3),
    "noisy cubic": function(lambda x: 4 * x**3 - 3 * x, 0.4),
    "noisy spike": function(lambda x: np.exp(-40 * x**2), 0.3),
    "noisy V": function(abs, 0.3),
    "sawtooth": function(lambda x: 2 * x % 1),
}
NEW_CATEGORICAL = {
    "3 levels": modes(3, weak=0.25),
    "one mode, 16 levels": modes(16, 0.8),
    "two modes, uneven 12 levels": modes(12, 0.55, tail=1.0, blocks=3),
    "many modes, 25 levels": modes(25, weak=0.6),
    "many modes, longer tails": modes(2000, weak=0.7, tail=1.5),
    "random 3 x 12": random_table(3, 12, 0.7),
    "random 7 x 7": random_table(7, 7, 0.5),
    "binned Gaussian, 6 x 6": binned_gaussian(0.45, 6, 6),
}

# Columns to pair with independent copies of themselves.
NULLS = {
    "10 numbers": lambda rng: rng.normal(size=10),
    "30 numbers": lambda rng: rng.normal(size=30),
    "1,000 numbers": lambda rng: rng.normal(size=1000),
    "300 numbers, 90% zeros": lambda rng: rng.normal(size=300) * (rng.random(300) < 0.1),
    "200 counts": lambda rng: rng.geometric(0.3, 200),
    "20 flags": lambda rng: rng.random(20) < 0.5,
    "500 flags, 2% set": lambda rng: rng.random(500) < 0.02,
    "40 rows of 5 labels": lambda rng: rng.integers(5, size=40).astype(str),
    "500 rows of 50 labels": lambda rng: rng.integers(50, size=500).astype(str),
    "200 rows of 100 labels": lambda rng: rng.integers(100, size=200).astype(str),
    "100 rows, long tail": lambda rng: rng.zipf(1.7, 100).astype(str),
    "2,000 rows, long tail": lambda rng: rng.zipf(1.5, 2000).astype(str),
}
