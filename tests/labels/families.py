"""Made-up families for the label tests."""

import numpy as np

MNEMONICS = np.array(
    "mov push pop call add sub xor cmp jz jnz lea test retn jmp and or inc dec shl shr".split()  # noqa: SIM905
)


def write_families(folder, sizes, seed=0):
    """A folder of opcode lists for each family, which has its own taste in mnemonics."""
    random = np.random.default_rng(seed)
    for family, size in sizes.items():
        taste = random.dirichlet(np.ones(len(MNEMONICS)))
        (folder / family).mkdir(parents=True)
        for number in range(size):
            words = random.choice(MNEMONICS, random.integers(200, 400), p=taste)
            (folder / family / f"{family}{number:03}.txt").write_text("\n".join(words) + "\n", "utf-8")
    return folder


def blobs(sizes, seed=0, width=8):
    """Well separated clusters, with columns of very different scales."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    points = 4 * random.normal(size=(len(sizes), width))[labels] + random.normal(size=(len(labels), width))
    return points * np.logspace(0, 1, width), labels
