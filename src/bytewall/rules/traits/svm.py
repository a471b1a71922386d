"""A linear support vector machine with the squared hinge loss, fitted by dual coordinate descent.

It is scikit-learn's `LinearSVC` (Hsieh et al., 2008), with two things that it lacks: a limit on chosen
weights, and a margin for each row.
"""

import numpy as np

from bytewall.compiling import jit

Array = np.ndarray
_TOLERANCE, _MOST_ROUNDS = 0.02, 100


def fit_svm(
    rows: Array, matrix: tuple[Array, ...], signs: Array, margins: Array, costs: Array, may_rise: Array
) -> Array:
    """Weights for each column, then the bias, from these `rows`. Only those that `may_rise` are positive.

    `matrix` is sparse: where each row starts, the entries' columns, and a scale for each row and column.
    An entry's value is the product of its scales. Each row's scale gives it a length of at most 1.
    """
    orders = np.random.default_rng(0).permuted(np.tile(rows, (_MOST_ROUNDS, 1)), axis=1)
    return _descend(orders, *matrix, signs, margins, costs, np.where(may_rise, np.inf, 0).astype(np.float32))


@jit
def _descend(
    orders: Array,
    starts: Array,
    columns: Array,
    row_scales: Array,
    column_scales: Array,
    signs: Array,
    margins: Array,
    costs: Array,
    limits: Array,
) -> Array:
    # Both are kept multiplied by their column's scale, so that a row's score is a plain sum.
    unlimited, weights = np.zeros(len(limits), np.float32), np.zeros(len(limits), np.float32)
    squares, duals, bias = (column_scales**2).astype(np.float32), np.zeros(len(signs)), 0.0
    for order in orders:
        worst = 0.0
        for row in order:
            entries, total = columns[starts[row] : starts[row + 1]], np.float32(0)
            for column in entries:
                total += weights[np.uint32(column)]
            slack = 0.5 / costs[row]
            gradient = signs[row] * (total * row_scales[row] + bias) - margins[row] + slack * duals[row]
            step = max(-duals[row], -gradient / (2 + slack))
            if step:
                worst = max(worst, abs(step) * (2 + slack))
                duals[row] += step
                bias += step * signs[row]
                change = np.float32(step * signs[row] * row_scales[row])
                for entry in entries:
                    column = np.uint32(entry)
                    unlimited[column] += change * squares[column]
                    weights[column] = min(unlimited[column], limits[column])
        if worst < _TOLERANCE:
            break
    return np.append(weights / np.where(column_scales > 0, column_scales, 1), bias)
