"""A real list on the left of a lazy one: `+` leaves it as it is, and `+=` extends it for all who refer to it."""

import operator
from collections import deque
from functools import reduce

import pytest
from helpers import document, image, write

from lightcoco import COCO, share


def augmented(left, right):
    left += right
    return left


def folded(combine, left, right):
    return reduce(combine, [right], left)


@pytest.fixture(params=["COCO", "share"])
def lazy(request, tmp_path):
    images = [image(n) for n in range(3000)]
    if request.param == "COCO":
        return COCO(write(tmp_path / "a.json", document(images, []))).dataset["images"]
    return share(lambda: [image(n) for n in range(3000)])()


@pytest.mark.parametrize(
    ("kind", "add"),
    [
        (list, lambda left, right: left + right),
        (list, lambda left, right: operator.iadd and left + right),
        (list, lambda left, right: sum([right], left)),
        (list, lambda left, right: folded(operator.add, left, right)),
        (list, augmented),
        (deque, augmented),
        (list, lambda left, right: operator.iadd(left, right)),
        (list, lambda left, right: operator.iconcat(left, right)),
        (list, lambda left, right: folded(operator.iadd, left, right)),
    ],
)
def test_the_left_side_ends_as_it_does_beside_a_real_list(lazy, kind, add):
    assert type(lazy) is not list
    ours, real = kind(["first"]), kind(["first"])
    result, expected = add(ours, lazy), add(real, list(lazy))
    assert (len(ours), result is ours) == (len(real), expected is real)
    assert list(result) == list(expected)
