from scipy import stats


def records(table):
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def test_differences_are_paired_on_shared_seeds(add_run, made):
    ours, theirs = [0.9, 0.7, 0.8, 0.1], [0.85, 0.66, 0.74]
    for seed, score in enumerate(ours):
        add_run("sefl", seed, [score])
    for seed, score in [*enumerate(theirs), (9, 0.99)]:
        add_run("tfl", seed, [score], cost=3)
    add_run("hfl", 0, [0.3], {"channel.threshold": 0.3})
    add_run("ftfl", 7, [0.3])
    (row,) = records(*made("differences"))
    low, high = stats.ttest_rel(ours[:3], theirs).confidence_interval(0.95)
    assert (row["First"], row["Second"], row["Seeds"]) == ("SeFL", "TFL", "3")
    assert row["Accuracy (points)"] == f"+5.0 ± {50 * (high - low):.1f}"
    assert row["Traffic (MiB)"] == "−8.00 ± 0.00"


def test_targets_say_who_reached_them(add_run, made):
    add_run(seed=0, curve=[0.1, 0.8, 0.9, 0.9])
    add_run(seed=1, curve=[0.1, 0.6, 0.7, 0.7])
    every, some, none = records(*made("to-target", [0.6, 0.8, 0.95]))
    assert list(every.values())[1:] == [
        *("60%", "2/2", "2.0 ± 0.0", "1.0 ± 0.0", "60 ± 0"),
        *("8.00 ± 0.00", "50.0 ± 0.0", "20.0 ± 0.0"),
    ]
    assert (some["Seeds reaching it"], some["Rounds"]) == ("1/2", "> 3.0")
    assert (none["Seeds reaching it"], none["Rounds"]) == ("0/2", "—")


def test_rounds_by_fraction(add_run, made):
    add_run("flexible", curve=[0.1, 0.1, 0.1, 0.8], keys={"selection.fraction": 0.1})
    add_run("flexible", curve=[0.1, 0.8, 0.8, 0.8])
    add_run("fedavg", curve=[0.1, 0.1, 0.1, 0.1])
    (table,) = made("to-target-by-fraction")
    assert table.header[3:] == ["C = 0.1", "C = 0.4"]
    assert table.rows[:3] == [
        ["80%", "Global rounds", "Flexible", "2.0 (1/1)", "1.0 (1/1)"],
        ["80%", "Global rounds", "FedAvg", "not run", "— (0/1)"],
        ["80%", "Edge rounds", "Flexible", "4.0 (1/1)", "2.0 (1/1)"],
    ]


def test_class_accuracy_is_recall(add_run, made):
    add_run()
    assert made("per-class")[0].rows == [["stop", "25.0"], ["yield", "87.5"]]


def test_setup_stands_beside_traffic_in_every_table(add_run, made):
    for method in ("sefl", "tfl"):
        add_run(method)
    for name in ("results", "differences", "to-target"):
        header = made(name)[0].header
        assert header[header.index("Traffic (MiB)") + 1] == "Set-up (MiB)"
