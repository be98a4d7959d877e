"""A model and a reloaded service are freed once nothing uses them."""

import gc
import weakref

import pytest
from test_serve_process import wait_until

import minigcn
from minigcn.serving import reloading


@pytest.fixture(autouse=True)
def disable_automatic_collection():
    gc.disable()
    yield
    gc.enable()


class CyclicService:
    def __init__(self):
        self.cycle = self


def test_service_is_freed_after_its_last_request(monkeypatch):
    monkeypatch.setattr(reloading, "RELEASE_POLL_SECONDS", 0.05)
    collections, collect = [], gc.collect
    monkeypatch.setattr(gc, "collect", lambda: collections.append(collect()))
    reloader = reloading.Reloader(CyclicService, str)
    reloader.start()
    reference = weakref.ref(service_in_use := reloader.service)
    reloader.request_reload()
    wait_until(lambda: len(collections) >= 2)  # one after each load
    del service_in_use
    wait_until(lambda: reference() is None)


@pytest.mark.parametrize("nodes", [None, [0, 1]])
def test_cached_plan_forms_no_cycle_with_its_model(nodes):
    club = minigcn.datasets.karate_club()
    graph = club.graph.replace(x=club.graph.degrees)
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(graph, club.y)
    gc.collect()
    model.predict_proba(graph, nodes)
    reference = weakref.ref(model.fitted_)
    del model
    assert reference() is None
