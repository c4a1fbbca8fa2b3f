"""The maximal correlation of a population, estimated from one sample's table of counts.

The top singular value of a sample's table is mostly noise, so:

1. Each column offers a few *resolutions*: smooth functions of a number's rank, or the labels
   with the rarer ones pooled (`resolutions`).
2. Each pair of resolutions is tested against its permutation distribution, and the p-values are
   joined by a weighted Bonferroni bound (`significance`).
3. Each significant pair has the noise taken out of its top singular value (`spectrum`).
4. The best of those wins, and gets its interval (`choice`).

Nothing is random. The constants that weigh one resolution or mode against another were set by
simulation; docs/theory.md gives the reasoning. The code is plain loops, which numba compiles
several times faster than array expressions.
"""

SHAPES = 32  # the most smooth functions of one column
VALUE, LOWER, UPPER, P_VALUE, ROWS = range(5)  # the fields of one pair's result
