"""Move host arrays to a device without making the host wait for it."""

import numpy as np
import torch


def upload(values: np.ndarray, device: torch.device) -> torch.Tensor:
    if values.dtype == np.float64:
        values = values.astype(np.float32)
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
