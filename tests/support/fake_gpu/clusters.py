"""What a kernel may be allowed beyond the limits of every card."""

import ctypes

LARGE_CLUSTERS = 14


def cuFuncSetAttribute(machine, function, attribute, value):
    name = {8: "most_shared", LARGE_CLUSTERS: "has_large_clusters"}[attribute]
    setattr(machine.get(function, "module"), name, value)


def cuOccupancyMaxActiveClusters(machine, out, function, config):
    """Two clusters of any size, so that small batches need several waves."""
    attribute = ctypes.c_void_p.from_buffer(config, 40).value
    kind, _, blocks = (ctypes.c_uint * 3).from_address(attribute)
    assert kind == 4
    assert blocks <= 8 or machine.get(function, "module").has_large_clusters
    out.value = 2
