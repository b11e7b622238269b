import numpy as np
import pytest

from cl_core.metrics import Scores, few_shot_figures, long_tail_figures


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


def test_a_task_without_test_images_is_in_no_mean():
    scores = Scores(correct=[[9], [8, 0], [6, 0, 5]], sizes=[10, 0, 10])
    assert scores.accuracy_matrix == [[90], [80, None], [60, None, 50]]
    assert scores.accuracy_by_stage == [90, 80, 55]
    assert (scores.forgetting(), scores.figures()["task_mean_accuracy"]) == (30, 55)


def test_novel_accuracy_pools_the_sessions():
    assert few_shot_figures([80], [100]) == {"base_accuracy": 80, "novel_accuracy": None, "harmonic_accuracy": None}
    assert list(few_shot_figures([60, 2, 10], [100, 10, 30]).values()) == pytest.approx([60, 30, 40])
    assert few_shot_figures([60, 0], [100, 10])["harmonic_accuracy"] == 0


def test_the_head_is_the_half_with_more_training_images():
    figures = long_tail_figures(np.array([1, 9, 3, 7]), np.array([10, 10, 10, 30]), np.array([2, 50, 5, 20]))
    assert figures == {"head_accuracy": 40, "tail_accuracy": 20}
