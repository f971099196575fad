"""Scenes that once miscounted, with boxes that tremble as a detector's do."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.events.assignment import assign
from agent.model.findings import Finding
from tests.events.test_scene import SIZE, at, frames, new_scene, nothing, play

UPRIGHT = {"gate": ((0.5, 0), (0.5, 1))}
SEEDS = range(4)


def box(x, width=80, height=200, label="person", score=0.8, y=600):
    corners = (x - width / 2, y - height, x + width / 2, y)
    return Finding(label, 0, score, tuple(map(round, corners)))


def trembling(script, seed, pixels=4):
    chance = random.Random(seed)

    def shaken(one):
        corners = tuple(edge + chance.randint(-pixels, pixels) for edge in one.box)
        return Finding(one.label, 0, one.score, corners)

    return [[shaken(one) for one in findings] for findings in script]


def crossings(script, **options):
    return [way for kind, way in play(script, "direction", lines=UPRIGHT, **options) if way]


@pytest.mark.parametrize("fps", [2, 5, 30])
@pytest.mark.parametrize("second", [{"height": 110, "y": 510}, {"width": 100}])
def test_a_person_who_is_boxed_twice_crosses_once(fps, second):
    places = [100 + 130 * frame / fps for frame in range(6 * fps)]
    script = [[box(x), box(x + 5, score=0.6, **second)] for x in places]
    assert crossings(trembling(script, 0), fps=fps) == ["right"]


def test_two_who_walk_abreast_cross_twice():
    script = [[box(x), box(x + 50, y=620)] for x in range(100, 900, 12)]
    assert crossings(trembling(script, 0)) == ["right", "right"]


@pytest.mark.parametrize("fps", [0.5, 1, 2])
def test_a_walker_is_followed_at_a_low_rate(fps):
    script = [[box(150 + 60 * frame / fps)] for frame in range(round(12 * fps))]
    assert play(script, lines=UPRIGHT, fps=fps) == [("appeared",), ("crossed",)]


@pytest.mark.parametrize("fps", [5, 10, 30])
def test_a_thing_that_moves_its_own_length_each_frame_is_followed(fps):
    script = [[box(x, 40, 40)] for x in range(30, 970, 40)]
    assert play(script, lines=UPRIGHT, fps=fps) == [("appeared",), ("crossed",)]


@pytest.mark.parametrize("fps", [2, 5, 30])
def test_one_who_waits_and_then_walks_off_keeps_the_track(fps):
    script = [[box(300 + max(0, 150 * (frame / fps - 3)))] for frame in range(7 * fps)]
    assert play(script, lines=UPRIGHT, fps=fps) == [("appeared",), ("crossed",)]


def test_a_long_confirm_does_not_join_two_visits():
    assert play(frames(130, 500) + nothing(34) + frames(210, 500), confirm=30) == []
    assert play(frames(130, 500) + nothing(10) + frames(210, 500), confirm=30) == [("appeared",)]


@pytest.mark.parametrize("fps", [5, 10, 30])
@pytest.mark.parametrize("apart", [120, 200])
def test_a_hidden_parked_car_does_not_jump_to_its_neighbour(fps, apart):
    """The neighbour is one that the model finds only now and then."""
    one, other = (box(500 + side * apart / 2, 190, 120, "car") for side in (-1, 1))
    script = [[one]] * 3 * fps + [[other]] * fps + [[one]] * 3 * fps
    assert crossings(trembling(script, 0), fps=fps) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_van_that_is_both_car_and_truck_is_one_object(seed):
    script = [
        [box(x, 200, 120, "car"), box(x + 10, 220, 135, "truck")][:: 1 if x % 50 else -1]
        for x in range(150, 850, 10)
    ]
    assert play(trembling(script, seed), lines=UPRIGHT) == [("appeared",), ("crossed",)]


def test_a_rider_and_a_bicycle_are_two_objects():
    script = [[box(x), box(x, 160, 130, "bicycle", y=630)] for x in range(100, 400, 10)]
    assert play(script, "label") == [("appeared", "person"), ("appeared", "bicycle")]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fps", [5, 25])
@pytest.mark.parametrize("merged", [False, True])
def test_one_who_stands_on_a_line_is_not_carried_across_by_a_passer_by(seed, fps, merged):
    script = []
    for frame in range(10 * fps):
        stands, walks = min(400 + 95 * frame / fps, 495), 100 * frame / fps
        if abs(walks - stands) > 50:
            script.append([box(stands), box(walks)])
        elif merged:
            script.append([box((stands + walks) / 2, 80 + abs(walks - stands))])
        else:
            script.append([box(walks)])
    assert crossings(trembling(script, seed, pixels=3), fps=fps) == ["right"]


def test_weak_findings_move_a_track_but_neither_start_nor_prolong_one():
    scene, events = new_scene(lines=UPRIGHT), []
    for frame in range(60):
        walker = at(350 + 10 * frame, score=0.9 if frame < 10 else 0.3)
        strong, weak = ([walker], []) if frame < 10 else ([], [walker])
        events += [(e["type"], frame) for e in scene.observe(strong, SIZE, frame / 10, 0.5, weak)]
    assert events == [("appeared", 5), ("crossed", 16), ("gone", 29)]


def test_the_wait_for_faint_objects_is_a_setting():
    script = frames(60, 500, score=0.52)
    assert play(script, "frame", confirm_faint=3) == [("appeared", 30)]
    assert play(script, "frame", confirm_faint=0) == [("appeared", 5)]


@given(st.lists(st.dictionaries(st.integers(0, 3), st.integers(0, 12)), max_size=4))
def test_no_pairing_costs_less_than_the_assigned_one(rows):
    def cost(columns):
        return sum(10 if c is None else row[c] for row, c in zip(rows, columns, strict=True))

    possible = [
        columns
        for columns in itertools.product(*([None, *row] for row in rows))
        if all(columns.count(c) == 1 for c in columns if c is not None)
    ]
    chosen = {row: column for column, row in assign(dict(enumerate(rows)), 10).items()}
    assert cost([chosen.get(row) for row in range(len(rows))]) == min(map(cost, possible))
