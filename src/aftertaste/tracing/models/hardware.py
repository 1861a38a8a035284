"""Choose the devices to run on, and the dtype."""

import torch

from aftertaste._util.errors import AftertasteError, first_line


def choose_devices(requested: str) -> list[torch.device]:
    """Return the devices that `--device` names, one for each copy of the model.

    "auto" and "cuda" take every GPU. Several devices are separated by commas.
    """
    if requested == "auto":
        has_mps = torch.backends.mps.is_available()
        requested = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    names = [name.strip() for name in requested.split(",")]
    if names == ["cuda"] and torch.cuda.is_available():
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [_check_device(name) for name in names]


def choose_dtype(requested: str, device: torch.device, stored_dtype: str | None) -> torch.dtype:
    """Return the dtype that `--dtype` names, or for "auto" the best one for `device`.

    bfloat16 is chosen only for weights that are stored in it. For weights of higher precision, it
    would round away much of what training changed, and with that the evidence of membership.
    """
    if requested != "auto":
        return getattr(torch, requested)
    # is_bf16_supported() also says yes where bfloat16 is only emulated, as on a T4.
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    if native and stored_dtype == "bfloat16":
        return torch.bfloat16
    return torch.float16 if device.type in ("cuda", "mps") else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _check_device(name: str) -> torch.device:
    """Return the named device after running a kernel on it, since a listed GPU may not work."""
    try:
        device = torch.device(name)
        square = torch.ones(2, 2, device=device)
        (square @ square).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise AftertasteError(
            f"The device {name!r} can't run PyTorch ({first_line(error)}). "
            "Choose another with --device, such as --device cpu."
        ) from error
    return device
