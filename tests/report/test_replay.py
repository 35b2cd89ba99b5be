import base64
import struct

import pytest

from sefl_lightning.report.replay import Replay


def test_frames_carry_the_latest_aggregator_and_their_own_failures(add_run, study):
    add_run("flexible", curve=[0.5] * 6)
    page = Replay(study().settings[0].runs[0]).for_the_page()
    assert [
        (frame["round"], frame["aggregator"], frame["chosenIn"], frame["down"])
        for frame in page["frames"]
    ] == [(1, None, None, []), (3, "rsu-1", 2, [1]), (5, "rsu-0", 4, [])]
    (left, bottom), step = page["corner"], page["side"] / 65535
    packed = struct.iter_unpack("<HHB", base64.b64decode(page["frames"][1]["vehicles"]))
    vehicles = [(left + x * step, bottom + y * step, state) for x, y, state in packed]
    assert vehicles == [pytest.approx(one, abs=0.02) for one in ((500, 3, 0), (90, 90, 2))]


def test_a_map_needs_no_roads_and_no_limit_to_its_range(add_run, study, made):
    folder = add_run("flexible")
    (folder / "roads.csv").write_text("x1,y1,x2,y2\n")
    (folder / "stations.csv").write_text("station,x,y,range\n0,0,0,inf\n")
    page = Replay(study().settings[0].runs[0]).for_the_page()
    assert (page["roads"], page["stations"]) == ([], [[0, 0, None]])
    assert page["side"] == pytest.approx(1.04 * 500)
    assert made("map")[0].axes[0].get_title() == "Round 1"
