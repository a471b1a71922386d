"""Made-up mnemonic counts of many imbalanced families, for when three real ones are too few."""

import numpy as np


def many_families(
    rows: int, families: int, seed: int, *, distinctness: float = 0.3, mnemonics: int = 300
) -> tuple[np.ndarray, np.ndarray]:
    """Counts and true families. Sizes fall as a power law, down to 25 samples.

    A family has variants, and each variant uses one of a few toolchains that all families share.
    The toolchain moves the counts more than the family does, so the nearest cluster is often a stranger.
    """
    random = np.random.default_rng(seed)
    shares = np.arange(1, families + 1) ** -1.5
    sizes = 25 + random.multinomial(rows - 25 * families, shares / shares.sum())
    common = -1.6 * np.log(np.arange(1, mnemonics + 1))
    toolchains = random.normal(0, 0.5, (5, mnemonics))
    counts = []
    for size in sizes:
        variant_count = 1 + int(np.sqrt(size) / 3)
        variants = toolchains[random.integers(len(toolchains), size=variant_count)]
        variants += random.normal(0, distinctness, mnemonics) + random.normal(0, 0.25, variants.shape)
        chosen = random.choice(variant_count, size, p=random.dirichlet(np.ones(variant_count)))
        odds = np.exp(common + variants[chosen] + random.normal(0, 0.25, (size, mnemonics)))
        lengths = random.lognormal(8, 0.8, (size, 1))
        counts.append(random.poisson(lengths * odds / odds.sum(axis=1, keepdims=True)))
    return np.concatenate(counts), np.repeat(np.arange(families), sizes)
