import pytest

from benchmarks.detectors import simulate


@pytest.mark.long
def test_over_a_quarter_of_the_simulated_day_the_planted_faults_are_found_and_no_healthy_job_is_acted_on():
    day = simulate(seed=1, scale=0.25)
    assert day["healthy"] >= 2000 and day["healthy_acted_on"] == 0
    for name, counts in day["detectors"].items():
        precision, recall = counts["right"] / counts["found"], counts["right"] / counts["planted"]
        # A job that grows to over four times its request and then ends cannot be told from a leak, and a slow leak
        # may not have shown itself by the end of the day.
        assert min(precision, recall) >= (0.6 if name == "leak" else 0.9), (name, counts)
