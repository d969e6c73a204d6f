"""A script that opens a Vulkan device as ExecuTorch's VGF backend will, and prints what it is.

It runs in a process of its own: drivers start threads, and broken ones crash.
"""

import ctypes
import struct
import sys
from ctypes import Structure, byref, c_char_p, c_float, c_uint32, c_void_p, pointer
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


def _create_info(kind: int, **fields: Any) -> Any:
    """A pointer to the Vulkan structure whose sType is `kind`. `fields` follow its pNext, in their order."""
    fields = {"type": c_uint32(kind), "next": c_void_p(), **fields}

    class Info(Structure):
        _fields_ = tuple((name, type(value)) for name, value in fields.items())

    return pointer(Info(**fields))


def _names(extensions: tuple[bytes, ...]) -> dict[str, Any]:
    """The fields by which an instance or a device asks for layers and extensions."""
    return {
        "layer_count": c_uint32(),
        "layers": c_void_p(),
        "extension_count": c_uint32(len(extensions)),
        "extensions": pointer((c_char_p * len(extensions))(*extensions)),
    }


def describe_device() -> str:
    """Exits with the reason when there is no usable one."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError as error:
        sys.exit(str(error))
    instance, physical, device, count = c_void_p(), c_void_p(), c_void_p(), c_uint32(1)

    unnamed = {"name": c_char_p(), "version": c_uint32(), "engine": c_char_p(), "engine_version": c_uint32()}
    application = _create_info(0, **unnamed, api_version=c_uint32(_VULKAN_1_3))
    request = _create_info(1, flags=c_uint32(), application=application, **_names(()))
    _check("starting Vulkan", vulkan.vkCreateInstance(request, None, byref(instance)))
    _check("listing devices", vulkan.vkEnumeratePhysicalDevices(instance, byref(count), byref(physical)))
    if not count.value:
        sys.exit("Vulkan has no device")

    properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
    vulkan.vkGetPhysicalDeviceProperties(physical, properties)
    driver, raw_name = struct.unpack_from("4xI12x256s", properties)
    name = raw_name.partition(b"\0")[0].decode(errors="replace")

    queue = _create_info(
        2, flags=c_uint32(), family=c_uint32(), count=c_uint32(1), priority=pointer(c_float(1))
    )
    wanted = _create_info(
        3, flags=c_uint32(), queue_count=c_uint32(1), queues=queue, **_names(EXTENSIONS), features=c_void_p()
    )
    _check(f"opening {name}", vulkan.vkCreateDevice(physical, wanted, None, byref(device)))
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
