import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamcp.ledger.store import Store

trees = st.recursive(
    st.tuples(st.lists(st.integers(0, 99), max_size=5), st.just([])),
    lambda below: st.tuples(
        st.lists(st.integers(0, 99), max_size=5), st.lists(st.none() | below, max_size=4)
    ),
)


def flatten(tree):
    queue, flat = [tree], []
    for values, children in queue:
        flat += [len(values), len(children), *(child is not None for child in children), *values]
        queue += [child for child in children if child is not None]
    return np.array(flat, dtype=np.int64).view(np.float64)


@given(trees)
def test_any_tree_is_dumped_as_it_was_loaded(tree):
    store = Store(max_series=1, level_count=1)
    assert store.load("a", flatten(tree))
    assert store.dump("a").tobytes() == flatten(tree).tobytes()


@given(trees, st.integers(1, 30))
def test_a_tree_that_is_cut_short_or_runs_on_is_not_kept(tree, cut):
    store = Store(max_series=1, level_count=1)
    assert not store.load("a", flatten(tree)[:-cut].copy())
    assert not store.load("a", np.append(flatten(tree), np.zeros(cut)))
    assert not store.size("a")


@given(st.integers(508, 520), st.integers(0, 5))
def test_a_large_node_keeps_its_words_and_links_whatever_its_padding(size, links):
    store, tree = Store(max_series=1, level_count=1), (list(range(size)), [([7], [])] * links)
    assert store.load("a", flatten(tree))
    assert store.dump("a").tobytes() == flatten(tree).tobytes()
