"""pyproject.toml cannot both find packages and add those that it maps from elsewhere."""

from setuptools import find_packages, setup

MAPPED = ("npucli.state", "npucli.firmware", "npucli.examples")

setup(packages=[*find_packages(include=["npucli*"]), *MAPPED])
