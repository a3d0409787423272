"""Malformed and unusual capsules and interface dicts."""

import types

import numpy as np
import pytest

import jaxgpu as jg
from capsules import Deleter, Legacy, Producer, Versioned

kinds = pytest.mark.parametrize("kind", [Legacy, Versioned])

FAULTS = [
    ("shape", {"shape": (2, -3)}),
    ("shape", {"shape": (2**62, 2**62)}),
    ("shape", {"shape": (0, 2**62, 2**62)}),
    ("shape", {"shape": None, "ndim": 2}),
    ("ndim", {"ndim": -1}),
    ("ndim", {"ndim": 2**30}),
    ("strides", {"shape": (2, 3), "strides": (2**62, 1)}),
    ("strides", {"shape": (2, 3), "strides": (-(2**63), 1)}),
    ("strides", {"shape": (2**20, 3), "strides": (2**45, 1)}),
    ("strides", {"shape": (2, 3), "strides": (-(2**52), 1)}),
    ("dtype", {"code": 3}),
    ("dtype", {"code": 200}),
    ("dtype", {"bits": 24}),
    ("dtype", {"bits": 0}),
    ("dtype", {"lanes": 4}),
    ("device", {"device_type": 7}),
    ("device", {"device_type": 2, "device_id": -1}),
    ("device", {"device_type": 2, "device_id": 99}),
    ("data", {"data": None}),
    ("byte_offset", {"byte_offset": 2**64 - 1}),
]


@kinds
@pytest.mark.parametrize("field, fault", FAULTS)
def test_a_malformed_capsule_names_its_field_and_is_deleted_once(kind, field, fault):
    producer = Producer(kind, **fault)
    with pytest.raises(ValueError, match=f"^{field}"):
        jg.asarray(producer.capsule)
    assert producer.deletions == 1
    with pytest.raises(ValueError, match="consumed"):
        jg.asarray(producer.capsule)
    assert jg.exchange.flush() and producer.deletions == 1


def test_a_newer_major_version_is_refused_unread():
    producer = Producer(major=2, shape=None, ndim=5)
    with pytest.raises(ValueError, match=r"version must be DLPack 1\.x; got major version 2"):
        jg.asarray(producer.capsule)
    assert producer.deletions == 1


@kinds
def test_a_null_deleter_is_allowed(kind):
    producer = Producer(kind)
    producer.managed.deleter = Deleter()
    assert jg.asarray(producer.capsule).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert jg.exchange.flush()


@kinds
def test_an_empty_tensor_may_have_a_null_pointer_and_any_strides(kind):
    producer = Producer(kind, shape=(0, 4, 4, 3), strides=(2**62, -1, 0, 7), data=None)
    assert jg.asarray(producer.capsule, copy=False).shape == (0, 4, 4, 3)
    assert producer.deletions == 1


def test_random_layouts_read_as_numpy_reads_them(rng):
    for _ in range(300):
        shape = tuple(rng.integers(0, 5, rng.integers(0, 5)).tolist())
        strides = rng.integers(-25, 26, len(shape)).tolist()
        first = int(rng.choice([496, 500, 501]))
        producer = Producer(rng.choice([Legacy, Versioned]), shape, strides, byte_offset=4 * first)
        expected = np.lib.stride_tricks.as_strided(
            producer.memory[first:], shape, [4 * s for s in strides]
        )
        np.testing.assert_array_equal(np.array(jg.asarray(producer.capsule)), expected, strict=True)
        assert jg.exchange.flush() and producer.deletions == 1


def test_random_mixtures_of_faults_are_refused_and_deleted_once(rng):
    # Which fields a fault sets must not be undone by another's, so each pair has different ones.
    for _ in range(300):
        (one, first), (other, second) = (FAULTS[i] for i in rng.choice(len(FAULTS), 2))
        if first.keys() & second.keys():
            continue
        producer = Producer(rng.choice([Legacy, Versioned]), **first, **second)
        with pytest.raises(ValueError, match=f"^({one}|{other})"):
            jg.asarray(producer.capsule)
        assert producer.deletions == 1


def offering(**fields):
    interface = {"version": 3, "shape": (2, 3), "typestr": "<f4", "data": (1 << 20, False)}
    return types.SimpleNamespace(__cuda_array_interface__=interface | fields)


BAD_VALUES = {
    "version": [None, 1, 4, "3", 3.0],
    "mask": [np.ones(6, bool), 0],
    "shape": [None, 6, (2, -3), (2.0, 3), (2**63, 1), (2**40, 2**40), (1,) * 33, "23", {2: 3}],
    "strides": [(4,), 4, (4, None), (2**64, 4), (2**62, 4), (-(2**30), 4)],
    "typestr": [None, "", ">f4", "|O", "|V2", "<U3", "f4,f4", "<M8[s]", "banana", "<f16", 4],
    "data": [None, 4096, (4096,), (-16, False), (0, False), ("x", False), (2**64, False)],
    "stream": [0, -1, -5, 3, 2**64, 1.0, "1", True],
}


@pytest.mark.parametrize("field", BAD_VALUES)
def test_a_malformed_interface_names_its_field(field):
    for value in BAD_VALUES[field]:
        with pytest.raises((ValueError, TypeError), match=field):
            jg.asarray(offering(**{field: value}))


def test_random_mixtures_of_interface_faults_name_one_of_them(rng):
    for _ in range(500):
        fields = rng.choice(list(BAD_VALUES), 3, replace=False)
        faults = {str(f): BAD_VALUES[f][rng.integers(len(BAD_VALUES[f]))] for f in fields}
        with pytest.raises((ValueError, TypeError), match="|".join(fields)):
            jg.asarray(offering(**faults))


def test_an_address_that_cuda_does_not_know_is_refused():
    with pytest.raises(ValueError, match="data must be CUDA memory"):
        jg.asarray(offering())
