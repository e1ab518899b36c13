import pytest

from ferryman.embedding.inference import Inference


@pytest.fixture
def seen(monkeypatch):
    """The size of each batch that a network is given."""
    sizes, real = [], Inference._run

    def counted(self, device, runner, pixels, *rest):
        sizes.append(len(pixels))
        return real(self, device, runner, pixels, *rest)

    monkeypatch.setattr(Inference, "_run", counted)
    return sizes


@pytest.fixture
def always_converting(monkeypatch):
    """`--fast` converts a network even for the few small images of a test."""
    monkeypatch.setattr("ferryman.embedding.fast._PIXELS_PER_THREAD", 0)
