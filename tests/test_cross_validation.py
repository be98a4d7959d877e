import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted
from tasks import LABELS, TASKS

from minigcn import Graph, GraphClassifier, GraphRegressor, cross_validate

FAST_OPTIONS = {"model": "gcn", "hidden_dim": 8, "max_epochs": 25, "random_state": 0}
Y = np.arange(60) % 2
GRAPHS = [
    Graph(np.random.default_rng(i).normal(2 * y, 1, (5, 2)), [[0, 1], [1, 2]])
    for i, y in enumerate(Y)
]


@pytest.mark.parametrize("name", [name for name, task in TASKS.items() if task.labels])
@pytest.mark.parametrize("groups", [None, np.arange(90) // 4])
def test_each_label_is_scored_once_with_its_group_held_out(name, groups, monkeypatch):
    task, fit_masks = TASKS[name], []
    data, y, fit = task.generate_data(90), LABELS[task.labels](90), task.estimator.fit
    monkeypatch.setattr(task.estimator, "fit", lambda *a: fit_masks.append(a[3:5]) or fit(*a))
    result = cross_validate(task.estimator(**FAST_OPTIONS | {"max_epochs": 2}), data, y, 3, groups)
    test_masks = [~train if val is None else ~(train | val) for train, val in fit_masks]
    assert (np.sum(test_masks, axis=0) == 1).all()
    assert [fold["count"] for fold in result["folds"]] == [mask.sum() for mask in test_masks]
    for (train, val), test in zip(fit_masks, test_masks, strict=True):
        if groups is not None:
            assert sum(len(set(groups[mask])) for mask in (train, val, test)) == len(set(groups))
        elif task.labels == "classes":
            assert np.unique(y[test], return_counts=True)[1].tolist() == [10, 10, 10]
    metric = "r2" if task.labels == "numbers" else "accuracy"
    scores = [fold[metric] for fold in result["folds"]]
    assert [result["mean"][metric], result["std"][metric]] == pytest.approx(
        [np.mean(scores), np.std(scores, ddof=1)]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "2 or more"),
        ({"groups": Y}, "2 groups, too few"),
        ({"groups": [None] * 60}, "is missing"),
    ],
)
def test_invalid_folds_raise(options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(GraphClassifier(), GRAPHS, Y, **options)


def test_mean_skips_fold_with_undefined_score():
    result = cross_validate(GraphClassifier(**FAST_OPTIONS), GRAPHS, np.arange(60) < 4)
    assert np.isnan([fold["auc"] for fold in result["folds"]]).sum() == 1
    assert 0 <= result["mean"]["auc"] <= 1


def test_graph_estimators_work_in_sklearn_tools():
    model = GraphClassifier(**FAST_OPTIONS)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    assert cross_val_score(model, GRAPHS, Y, cv=3, scoring="roc_auc").mean() > 0.9
    assert cross_val_score(GraphRegressor(**FAST_OPTIONS), GRAPHS, Y + 0.5, cv=3).mean() > 0.3
    search = GridSearchCV(model, {"lr": [1e-7, 0.01]}, cv=2, scoring="neg_log_loss")
    search.fit(GRAPHS, Y, sample_weight=1.0 + Y)
    assert search.best_params_ == {"lr": 0.01}
    check_is_fitted(search.best_estimator_)
    for steps in (FunctionTransformer(list), model), (model, LogisticRegression()):
        assert make_pipeline(*steps).fit(GRAPHS, Y).score(GRAPHS, Y) > 0.9
