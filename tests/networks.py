"""A small trained classifier, and its results by its own code."""

import csv

import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

from tests.helpers import pictures

# Not in alphabetical order, so that matching by position would show.
CLASSES = ["cat", "ant", "bee"]
MEAN, STD = (0.3, 0.2, 0.25), (0.2, 0.3, 0.25)
STATED = {"classes": CLASSES, "image_size": 16, "mean": MEAN, "std": STD}
TRANSFORM = transforms.Compose(
    [
        transforms.Resize(16),
        transforms.CenterCrop(16),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
)


class Small(nn.Module):
    def __init__(self, channels=3, outputs=3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(channels, 6, 3, 2), nn.BatchNorm2d(6), nn.ReLU())
        self.hidden, self.drop, self.fc = (
            nn.Linear(6 * 49, 12),
            nn.Dropout(),
            nn.Linear(12, outputs),
        )

    def features(self, images):
        maps = self.body(images)
        return self.drop(self.hidden(maps.view(maps.shape[0], -1)).relu())

    def forward(self, images):
        return self.fc(self.features(images))


def trained(module, logits=lambda output: output, steps=12):
    torch.manual_seed(0)
    pixels, labels = pictures(48, seed=5)
    images = torch.stack([TRANSFORM(Image.fromarray(each)) for each in pixels])
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(
            logits(module(images)), torch.tensor((labels + 1) % 3)
        ).backward()
        optimiser.step()
    return module.eval()


@torch.no_grad()
def own_probabilities(module, folder, transform=TRANSFORM):
    files = sorted(folder.glob("*/*"))
    images = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
    ids = (file.relative_to(folder).as_posix() for file in files)
    return dict(zip(ids, module(images).softmax(dim=1), strict=True))


def own_accuracy(probabilities, classes=CLASSES):
    right = [i.startswith(classes[row.argmax()]) for i, row in probabilities.items()]
    return sum(right) / len(right)


def predictions(path):
    with path.open(newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def assert_predicts(path, probabilities, classes=CLASSES, tolerance=2e-4):
    rows = predictions(path)
    assert rows.keys() == probabilities.keys()
    for image, own in probabilities.items():
        assert rows[image]["label"] == classes[own.argmax()]
        assert abs(float(rows[image]["confidence"]) - own.max()) < tolerance


def tiny_dinov2(folder):
    """Save a random transformer for 32 px, with a class token, registers and four blocks."""
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2WithRegistersConfig(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=32,
        patch_size=4,
        num_register_tokens=2,
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder
