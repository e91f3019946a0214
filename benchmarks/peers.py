"""scikit-activeml's strategies, in the form that `replay` takes."""

import numpy as np
from skactiveml import pool as peers
from skactiveml.classifier import SklearnClassifier
from sklearn.linear_model import LogisticRegression

from jalbounds.integrations.experiments.replay import Dataset, Strategy


def peer_strategies(pool: Dataset, seed: int) -> dict[str, Strategy]:
    """Random picks and the strongest peers. Those that need a model get the judge's own."""

    def peer(strategy: object, **arguments: object) -> Strategy:
        return lambda x, y, size: strategy.query(x, y, batch_size=size, **arguments)

    found = {
        "random": peer(peers.RandomSampling(random_state=seed)),
        "MaxHerding": peer(peers.MaxHerding(normalize_samples=False, random_state=seed)),
        "TypiClust": peer(peers.TypiClust(random_state=seed, cluster_algo_dict={"random_state": seed})),
        "CoreSet": peer(peers.CoreSet(random_state=seed)),
    }
    if pool.task == "classification":
        model = SklearnClassifier(
            LogisticRegression(max_iter=1000), classes=np.unique(pool.y), random_state=seed
        )
        found["Falcun"] = peer(peers.Falcun(random_state=seed), clf=model)
        found["margin"] = peer(peers.UncertaintySampling("margin_sampling", random_state=seed), clf=model)
        found["Badge"] = peer(peers.Badge(random_state=seed), clf=model)
    return found


def greedy_sampling(seed: int) -> Strategy:
    """The strongest peer in regression."""
    return lambda x, y, size: peers.GreedySamplingX(random_state=seed).query(x, y, batch_size=size)
