import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from sefl_lightning.report.figures.pareto import front


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1))
def test_the_front_is_the_points_that_no_other_beats(points):
    unbeaten = {
        (cost, score)
        for cost, score in points
        if not any(c <= cost and s >= score and (c, s) != (cost, score) for c, s in points)
    }
    assert list(map(tuple, front(np.array(points, float)))) == sorted(unbeaten)


def test_methods_meet_across_encoders_and_budgets_but_not_across_channels(add_run, made):
    add_run("sefl_adaptive", curve=[0.97], keys={"encoder.name": "early", "budget_mib": 4})
    add_run("central", curve=[0.99], keys={"encoder.name": "early", "budget_mib": 8}, cost=2)
    add_run("sefl", curve=[0.5, 0.8], cost=10)
    add_run("tfl", curve=[0.999], keys={"channel.threshold": 0.3})
    (figure,) = made("pareto")
    plain, with_setup = (axes.lines[0].get_xydata().tolist() for axes in figure.axes)
    assert plain == [approx([4, 97]), approx([8, 99])]
    assert with_setup == [approx([54, 97]), approx([58, 99])]
    names = [text.get_text() for text in figure.legends[0].texts]
    assert names == ["SeFL", "Adaptive SeFL", "Central", "Pareto front"]


def test_a_codec_is_named_beside_a_run_without_one(add_run, study):
    add_run("tfl")
    add_run("tfl", keys={"codec.name": "fp16"})
    found = study()
    assert sorted(map(found.variant, found.settings)) == ["TFL (codec=fp16)", "TFL (codec=none)"]


def test_equal_traffic_gets_a_plain_axis(add_run, made):
    for method in ("sefl", "tfl"):
        add_run(method, cost=1.14555)
    axes = made("pareto")[0].axes[0]
    assert (axes.get_xscale(), axes.get_xlim()[0]) == ("linear", 0)
