"""When an attack on a file is given up."""

import numpy as np

_FEWEST_STEPS, _STEP_SHARE = 50, 0.25


def is_hopeless(history: list[np.ndarray], iterations: int) -> np.ndarray:
    """From the best gaps so far: which files would not get there even if their recent pace held."""
    window, left = max(_FEWEST_STEPS, int(_STEP_SHARE * iterations)), iterations + 1 - len(history)
    if len(history) <= window:
        return np.zeros(len(history[-1]), bool)
    return (history[-1 - window] - history[-1]) * left / window < history[-1]
