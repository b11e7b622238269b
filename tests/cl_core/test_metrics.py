import pytest

from cl_core.metrics import Scores


def test_the_three_averages_differ_for_tasks_of_100_images_and_of_one():
    figures = Scores(correct=[[90], [80, 0]], sizes=[100, 1]).figures()
    assert figures["final_accuracy"] == pytest.approx(8000 / 101)
    assert figures["task_mean_accuracy"] == pytest.approx(40)
    assert figures["average_incremental_accuracy"] == pytest.approx((90 + 8000 / 101) / 2)


def test_seven_classes_as_3_2_2_with_errors_only_in_the_last_task():
    scores = Scores(correct=[[30], [30, 20], [30, 20, 6]], sizes=[30, 20, 20])
    assert scores.accuracy_matrix == [[100], [100, 100], [100, 100, 30]]
    assert scores.figures()["final_accuracy"] == pytest.approx(80)
    assert scores.forgetting() == 0


@pytest.mark.parametrize(
    ("correct", "forgetting", "signed"),
    [
        ([[9], [6, 8]], 30, 30),
        ([[7], [9, 8], [5, 7, 1]], (40 + 10) / 2, (40 + 10) / 2),
        ([[7], [6, 4], [5, 8, 1]], (20 + 0) / 2, (20 - 40) / 2),
        ([[9]], None, None),
    ],
)
def test_forgetting_matches_hand_worked_matrices(correct, forgetting, signed):
    figures = Scores(correct, sizes=[10] * len(correct)).figures()
    assert (figures["forgetting"], figures["signed_forgetting"]) == (forgetting, signed)
