"""The baseline that users would pick: EMBER 2024 with LightGBM, from your own install of thrember."""

import io
from pathlib import Path

import lightgbm
import numpy as np
from joblib import Parallel, delayed

from bytewall.storage import write_atomically

# Its published settings, but for 10 files a leaf where it has 100: this corpus is far smaller.
SETTINGS = {
    "objective": "binary",
    "num_leaves": 64,
    "min_data_in_leaf": 10,
    "learning_rate": 0.1,
    "bagging_fraction": 0.9,
    "bagging_freq": 1,
    "feature_fraction": 0.9,
    "feature_fraction_bynode": 0.9,
    "lambda_l2": 1.0,
    "is_unbalance": True,
    "seed": 0,
    "verbosity": -1,
}
TREES = 500
CATEGORICAL = [2, 3, 4, 5, 6, 701, 702]


def extract(samples):
    from thrember import PEFeatureExtractor

    extractor = PEFeatureExtractor()
    return np.array([extractor.feature_vector(sample.read()) for sample in samples], np.float32)


def features(samples, cache: Path):
    """By digest. Extracting them takes minutes, so the file `cache` keeps them and gains only new ones."""
    vectors = {}
    if cache.exists():
        with np.load(cache) as stored:
            vectors = dict(zip(stored["digests"].tolist(), stored["table"], strict=True))
    if new := list({sample.digest: sample for sample in samples if sample.digest not in vectors}.values()):
        parts = Parallel(-1)(delayed(extract)(new[at : at + 50]) for at in range(0, len(new), 50))
        vectors |= zip([sample.digest for sample in new], np.concatenate(parts), strict=True)
        np.savez(packed := io.BytesIO(), digests=list(vectors), table=np.array(list(vectors.values())))
        write_atomically(cache, packed.getvalue())
    return vectors


def fitted(vectors, samples):
    """A function from samples to their scores."""

    def table(some):
        return np.array([vectors[sample.digest] for sample in some])

    labels = [sample.malicious for sample in samples]
    data = lightgbm.Dataset(table(samples), labels, categorical_feature=CATEGORICAL)
    model = lightgbm.train(SETTINGS, data, TREES)
    return lambda some: model.predict(table(some), raw_score=True)
