"""The task of a class for each pixel of a scene."""
