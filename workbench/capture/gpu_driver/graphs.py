"""Lists the launches in a CUDA graph."""

import ctypes
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from workbench.capture.gpu_driver.launches import DriverLaunch
from workbench.devices.gpu.driver import call
from workbench.model.profile import Shape

_NodeType, _AttributeId = driver.CUgraphNodeType, driver.CUlaunchAttributeID


class _NodeParams(ctypes.Structure):
    """The start of CUDA_KERNEL_NODE_PARAMS."""

    _fields_ = (
        ("function", ctypes.c_size_t),
        ("sizes", ctypes.c_uint32 * 7),
        ("params_at", ctypes.c_size_t),
        ("extra_at", ctypes.c_size_t),
        ("kernel", ctypes.c_size_t),
    )


def list_graph_launches(graph: Any) -> Iterator[DriverLaunch]:
    """Yield the launch of each kernel node, also in child graphs. They have no stream or correlation id yet."""
    _, _, count = driver.cuGraphGetNodes(graph)
    for node in call(driver.cuGraphGetNodes, graph, count) if count else ():
        kind = call(driver.cuGraphNodeGetType, node)
        if kind == _NodeType.CU_GRAPH_NODE_TYPE_GRAPH:
            yield from list_graph_launches(call(driver.cuGraphChildGraphNodeGetGraph, node))
        elif kind == _NodeType.CU_GRAPH_NODE_TYPE_KERNEL:
            yield _read_node(node)


def _read_node(node: Any) -> DriverLaunch:
    given = call(driver.cuGraphKernelNodeGetParams, node)
    params = _NodeParams.from_address(given.getPtr())
    shape = Shape(tuple(params.sizes[:3]), tuple(params.sizes[3:6]), params.sizes[6])
    launch = DriverLaunch(params.function or params.kernel, shape, 0, 0, params.params_at, params.extra_at)
    status, value = driver.cuGraphKernelNodeGetAttribute(node, _AttributeId.CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
    is_cooperative = bool(not status and value.cooperative)
    status, value = driver.cuGraphKernelNodeGetAttribute(node, _AttributeId.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    cluster = () if status else (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z)
    return dataclasses.replace(launch, is_cooperative=is_cooperative, cluster=cluster if math.prod(cluster) > 1 else ())
