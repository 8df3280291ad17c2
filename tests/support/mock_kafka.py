"""librdkafka's mock cluster on loopback, for faults that a real broker will not show on request."""

import ctypes
import ctypes.util
from ctypes import c_char_p, c_int, c_void_p

import pytest

PRODUCE = 0
NOT_LEADER, NOT_ENOUGH_REPLICAS, TOPIC_AUTHORIZATION_FAILED, OUT_OF_ORDER_SEQUENCE = 6, 19, 29, 45
INVALID_RECORD = 87


class MockKafka:
    def __init__(self):
        self.library = ctypes.CDLL(ctypes.util.find_library("rdkafka"))
        self.client = self.call("new", c_int(0), None, ctypes.create_string_buffer(512), ctypes.c_size_t(512))
        self.cluster = self.call("mock_cluster_new", self.client, c_int(1))
        self.address = ctypes.cast(
            self.call("mock_cluster_bootstraps", self.cluster), c_char_p
        ).value.decode()

    def call(self, name, *arguments):
        function = getattr(self.library, f"rd_kafka_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def add_topic(self, name):
        self.call("mock_topic_create", self.cluster, name.encode(), c_int(1), c_int(1))

    def fail_next_produces(self, *codes):
        array = (c_int * len(codes))(*codes)
        count = ctypes.c_size_t(len(codes))
        self.call("mock_push_request_errors_array", self.cluster, ctypes.c_int16(PRODUCE), count, array)

    def set_delay(self, milliseconds):
        self.call("mock_broker_set_rtt", self.cluster, c_int(1), c_int(milliseconds))


@pytest.fixture
def mock_kafka():
    mock = MockKafka()
    yield mock
    mock.call("mock_cluster_destroy", mock.cluster)
    mock.call("destroy", mock.client)
