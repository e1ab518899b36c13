"""What `--refine` chose, as a result states it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EncoderChoice:
    """The `views` that an encoder was refined with, or else the `reason` why it was not."""

    name: str
    image_size: int | None
    views: str | None
    reason: str | None

    def __str__(self) -> str:
        size = f" at {self.image_size} px" if self.image_size else ""
        if self.views:
            return (
                f"The encoder is {self.name}{size}, refined on your images with {self.views} views."
            )
        return f"The encoder is {self.name}{size}. It was not refined, since {self.reason}."
