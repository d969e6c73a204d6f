"""A script that opens a Vulkan device as ExecuTorch's VGF backend will, and prints what it is.

It runs in a process of its own: drivers start threads, and broken ones crash.
"""

import ctypes
import struct
import sys
from ctypes import POINTER, Structure, byref, c_char_p, c_float, c_uint32, c_void_p, pointer
from typing import Any

EXTENSIONS = (b"VK_ARM_tensors", b"VK_ARM_data_graph")
ENTRY_POINTS = (b"vkCreateTensorARM", b"vkCreateDataGraphPipelinesARM")

_VULKAN_1_3 = 1 << 22 | 3 << 12
_RESULTS = {
    -3: "initialization failed",
    -6: "a layer is missing",
    -7: "VK_ARM_tensors or VK_ARM_data_graph is missing",
    -9: "no driver could be loaded",
}
_PROPERTIES_BYTES = 1024  # at least the size of VkPhysicalDeviceProperties
_HEAD: list[Any] = [("type", c_uint32), ("next", c_void_p)]
_NAMES: list[Any] = [
    ("layer_count", c_uint32),
    ("layers", c_void_p),
    ("extension_count", c_uint32),
    ("extensions", POINTER(c_char_p)),
]


class _Application(Structure):
    _fields_ = (
        *_HEAD,
        ("name", c_char_p),
        ("version", c_uint32),
        ("engine", c_char_p),
        ("engine_version", c_uint32),
        ("api_version", c_uint32),
    )


class _Instance(Structure):
    _fields_ = (*_HEAD, ("flags", c_uint32), ("application", POINTER(_Application)), *_NAMES)


class _Queue(Structure):
    _fields_ = (
        *_HEAD,
        ("flags", c_uint32),
        ("family", c_uint32),
        ("count", c_uint32),
        ("priorities", POINTER(c_float)),
    )


class _Device(Structure):
    _fields_ = (
        *_HEAD,
        ("flags", c_uint32),
        ("queue_count", c_uint32),
        ("queues", POINTER(_Queue)),
        *_NAMES,
        ("features", c_void_p),
    )


def describe_device() -> str:
    """Exits with the reason when there is no usable one."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError as error:
        sys.exit(str(error))
    instance, physical, device, count = c_void_p(), c_void_p(), c_void_p(), c_uint32(1)

    request = _Instance(type=1, application=pointer(_Application(type=0, api_version=_VULKAN_1_3)))
    _check("starting Vulkan", vulkan.vkCreateInstance(byref(request), None, byref(instance)))
    _check("listing devices", vulkan.vkEnumeratePhysicalDevices(instance, byref(count), byref(physical)))
    if not count.value:
        sys.exit("Vulkan has no device")

    properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
    vulkan.vkGetPhysicalDeviceProperties(physical, properties)
    driver, raw_name = struct.unpack_from("4xI12x256s", properties)
    name = raw_name.partition(b"\0")[0].decode(errors="replace")

    wanted = _Device(
        type=3,
        queue_count=1,
        queues=pointer(_Queue(type=2, count=1, priorities=pointer(c_float(1)))),
        extension_count=len(EXTENSIONS),
        extensions=(c_char_p * len(EXTENSIONS))(*EXTENSIONS),
    )
    _check(f"opening {name}", vulkan.vkCreateDevice(physical, byref(wanted), None, byref(device)))
    vulkan.vkGetDeviceProcAddr.restype = c_void_p
    for entry_point in ENTRY_POINTS:
        if not vulkan.vkGetDeviceProcAddr(device, entry_point):
            sys.exit(f"{name} has no {entry_point.decode()}")
    vulkan.vkDestroyDevice(device, None)
    vulkan.vkDestroyInstance(instance, None)
    return f"{name}, driver {driver >> 22}.{driver >> 12 & 0x3FF}.{driver & 0xFFF}"


def _check(step: str, result: int) -> None:
    if result < 0:
        sys.exit(f"{step}: {_RESULTS.get(result, f'VkResult {result}')}")


if __name__ == "__main__":
    print(describe_device())
