from benchmarks.soaking import Soak


def test_a_short_soak_breaks_no_guarantee(stage):
    soak = Soak(stage, seed=1)

    for _ in range(5):
        soak.step()
    soak.finish()

    assert soak.tasks >= 1500
    assert stage.finding.broken == []
