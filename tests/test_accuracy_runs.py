"""The arithmetic of the time-to-accuracy benchmark."""

import pytest

from benchmarks.accuracy_runs import (
    OURS,
    PEER,
    Cost,
    Point,
    Run,
    append_run,
    cost_of,
    curve,
    overall,
    ratio,
    read_runs,
    search,
)

POINTS = [Point(2, 0.4, 200, 10), Point(8, 0.6, 800, 40), Point(16, 0.55, 1600, None), Point(32, 0.8, 3200, 90)]


def run(side, label, epochs, ap, seed=0, **timing):
    return Run("cells", side, label, epochs, seed, ap, epochs * 100, **timing)


@pytest.mark.parametrize(("target", "images"), [(0.1, 200), (0.4, 200), (0.5, 400), (0.6, 800), (0.8, 3200)])
def test_a_cost_is_the_first_crossing_and_is_never_extrapolated(target, images):
    assert cost_of(POINTS, target, "images").amount == pytest.approx(images)


def test_there_is_no_cost_beyond_the_curve_or_beside_an_untimed_run():
    assert cost_of(POINTS, 0.81, "images") is None
    assert cost_of(POINTS, 0.7, "seconds") is None
    assert cost_of([], 0.1, "images") is None


def test_a_ratio_is_the_peers_cost_over_ours_and_is_marked_if_estimated():
    peer = [Point(30, 0.5, 3000, 100, estimated=True)]
    assert ratio(peer, POINTS, 0.5, "seconds") == (pytest.approx(5), True)
    assert ratio(peer, POINTS, 0.5, "images") == (pytest.approx(7.5), False)
    assert ratio(peer, POINTS[:1], 0.5, "images") is None


def test_the_mean_is_geometric_and_needs_every_set():
    assert overall([Cost(2, False), Cost(8, True)]) == (pytest.approx(4), True)
    assert overall([Cost(2, False), None]) is None


def test_the_winner_is_chosen_at_the_length_of_the_search():
    runs = [run(PEER, "a", 30, 0.5), run(PEER, "b", 30, 0.6), run(PEER, "a", 8, 0.7), run(OURS, "c", 30, 0.9)]
    assert list(search(runs, "cells", 30).items()) == [("b", 0.6), ("a", 0.5)]


def test_one_timed_run_estimates_the_peers_other_lengths():
    runs = [run(PEER, "a", 30, 0.6), run(PEER, "a", 8, 0.4, machine="m", seconds=50, epoch_seconds=5)]
    assert curve(runs, "cells", PEER, "a") == [Point(8, 0.4, 800, 50), Point(30, 0.6, 3000, 160, estimated=True)]


def test_seconds_count_only_from_the_machine_last_timed():
    peer = run(PEER, "a", 8, 0.4, machine="old", seconds=50, epoch_seconds=5)
    runs = [peer, run(OURS, "b", 8, 0.5, machine="new", seconds=9)]
    assert curve(runs, "cells", PEER, "a") == [Point(8, 0.4, 800, None)]
    assert curve(runs, "cells", OURS, "b") == [Point(8, 0.5, 800, 9)]


def test_seeds_are_averaged_and_a_repeat_replaces_its_run(tmp_path):
    file = tmp_path / "runs.jsonl"
    for each in (run(OURS, "a", 4, 0.1), run(OURS, "a", 4, 0.5), run(OURS, "a", 4, 0.25, seed=1)):
        append_run(file, each)
    assert curve(read_runs([file, tmp_path / "absent"]), "cells", OURS, "a") == [Point(4, 0.375, 400, None)]
    assert "seconds" not in file.read_text()
