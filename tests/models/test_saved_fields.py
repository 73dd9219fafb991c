"""A record's declared keys, and not its names, decide what a model file holds."""

from dataclasses import field, make_dataclass

import numpy as np
import pytest

from widrow.jit import Record
from widrow.persist.schema import fill, saved, to_arrays


def record(**fields):
    """Return a record of a new class, from each field's value and metadata."""
    declared = [(name, object, field(metadata=metadata)) for name, (_, metadata) in fields.items()]
    return make_dataclass("State", declared, bases=(Record,))(*(v for v, _ in fields.values()))


def test_fields_may_be_renamed_and_added():
    arrays = to_arrays({"top": record(w=(np.arange(2.0), saved("weights")))})
    later = record(
        renamed=(np.zeros(2), saved("weights")),
        filled=(np.ones(2), saved("filled", default=0)),
        inner=(record(kept=(np.full(2, 7.0), saved("kept"))), saved("inner", default="fresh")),
    )
    fill({"top": later}, arrays)
    np.testing.assert_equal(
        [later.renamed, later.filled, later.inner.kept], [[0, 1], [0, 0], [7, 7]]
    )


def test_the_members_of_a_tuple_are_numbered_and_scratch_is_left_out():
    members = tuple(record(w=(np.full(1, k), saved("w")), _z=(np.ones(1), {})) for k in (5, 6))
    arrays = to_arrays({"top": record(parts=(members, saved("members")))})
    assert arrays == {"top.members.0.w": 5, "top.members.1.w": 6}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"w": (np.ones(1), {})}, "State.w holds state"),
        ({"w": (np.ones(1), saved("w")), "v": (np.ones(1), saved("w"))}, "declare the key top.w"),
        ({"w": (1.0, saved("w"))}, "not an array"),
    ],
)
def test_state_that_would_be_lost_stops_the_save(fields, message):
    with pytest.raises(TypeError, match=message):
        to_arrays({"top": record(**fields)})
