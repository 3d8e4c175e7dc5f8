import numpy as np
import pytest

from tfq.regression.ridge import PENALTIES, RidgePath, non_negative_weights, shrunk_means


@pytest.mark.parametrize("width", [3, 30])
def test_leave_one_out_values_are_those_of_fits_without_each_row(width):
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(12, width)).astype("f4"), random.normal(size=(12, 1))

    def without(row):
        x, y = np.delete(features, row, 0), np.delete(targets, row, 0)
        centred = x - x.mean(0)
        slopes = np.linalg.solve(centred.T @ centred + 2 * PENALTIES[8] * np.eye(width), centred.T @ y)
        return (features[row] - x.mean(0)) @ slopes + y.mean()

    path, expected = RidgePath(features, targets, 2), np.array([without(row) for row in range(12)])
    np.testing.assert_allclose(path.at(8).left_out, expected, atol=1e-4)
    assert path.errors()[8] == pytest.approx(np.square(targets - expected).sum(), rel=1e-3)


def test_a_category_is_fitted_without_the_own_row():
    fitted, crossed = shrunk_means(np.array([0, 0, 1, 1, 2]), np.zeros(4, int), np.array([10.0, 11, -10, -11]), 1)
    assert crossed.ravel() == pytest.approx([11, 10, -11, -10], rel=0.04)
    assert fitted.ravel() == pytest.approx([10.5, 10.5, -10.5, -10.5, 0], rel=0.02)


def test_no_weight_is_negative():
    assert non_negative_weights(np.array([[1.0, 0], [1, 1]]), np.array([3.0, 1])) == pytest.approx([2, 0])
