"""MiniRocket (Dempster et al., 2021) from aeon, with every class counting alike. It prints one line of JSON.

    python experiments/minirocket.py DATA.npz SEED

The file holds `x` and `test_x` as (examples, channels, time), and `y` and `test_y`.
"""

import json
import sys

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier


def main(path: str, seed: str) -> None:
    arrays = np.load(path)
    model = MiniRocketClassifier(class_weight="balanced", random_state=int(seed), n_jobs=2)
    predicted, true = model.fit(arrays["x"], arrays["y"]).predict(arrays["test_x"]), arrays["test_y"]
    print(json.dumps({"accuracy": np.mean([np.mean(predicted[true == own] == own) for own in np.unique(true)])}))


if __name__ == "__main__":
    main(*sys.argv[1:])
