"""The firmware image format, which is ours, and the images that ship.

    magic (8 bytes) | format (u16) | manifest length (u32) | manifest (JSON) | payload | SHA-256

Numbers are little-endian, and the checksum covers all that comes before it.
"""

import hashlib
import os
import struct

import msgspec
from msgspec.structs import asdict, replace

from npucli.catalog.chips import Chip, load_chip
from npucli.catalog.firmware import Image, Manifest
from npucli.catalog.shipped import shipped, shipped_names
from npucli.catalog.versions import release_of
from npucli.errors import FirmwareError, NotFound, suggest
from npucli.host.formats import refuse_newer
from npucli.host.reading import read_bytes
from npucli.units import MIB

MAGIC = b"NPUFWIMG"
FORMAT_VERSION = 1
MAX_IMAGE_BYTES = 64 * MIB
_HEADER = struct.Struct("<8sHI")
_DIGEST_BYTES = 32


def pack(manifest_path: str) -> bytes:
    from npucli.catalog.toml import Document

    document = Document.open(manifest_path)
    manifest = document.decode(Manifest)
    if not manifest.accepts(manifest.oldest_driver):
        raise document.error(("drivers_below",), "must be above oldest_driver")
    manifest = replace(manifest, enables=tuple(name.lower() for name in manifest.enables))
    payload = b""
    if manifest.payload:
        path = os.path.join(os.path.dirname(manifest_path), manifest.payload)
        payload = read_bytes(path, MAX_IMAGE_BYTES - 5 * MIB)
    encoded = msgspec.json.encode(manifest)
    body = _HEADER.pack(MAGIC, FORMAT_VERSION, len(encoded)) + encoded + payload
    return body + hashlib.sha256(body).digest()


def verify(data: bytes) -> Image:
    hint = "Fetch the image again, or pack one with `npu fw pack`."
    if not data.startswith(MAGIC):
        raise FirmwareError("bad_image", "This is not a firmware image.", hint)
    body, digest = data[:-_DIGEST_BYTES], data[-_DIGEST_BYTES:]
    if len(body) < _HEADER.size or hashlib.sha256(body).digest() != digest:
        message = "The image is corrupt or cut short: its checksum does not match."
        raise FirmwareError("corrupt_image", message, hint)
    _, version, length = _HEADER.unpack_from(body)
    refuse_newer("The image", version, FORMAT_VERSION, refusal=FirmwareError, code="newer_image")
    try:
        manifest = msgspec.json.decode(body[_HEADER.size : _HEADER.size + length], type=Manifest)
    except ValueError as error:
        raise FirmwareError("bad_image", f"The image's manifest is bad: {error}.", hint) from None
    return Image(**asdict(manifest), sha256=digest.hex(), size_bytes=len(data))


def doubts(image: Image) -> list[str]:
    """Names that no shipped chip has: typing errors, unless they are for a chip of one's own."""
    chips = [load_chip(name) for name in shipped_names("chips")]
    names = [name for chip in chips for name in (chip.name, chip.family)]
    features = [feature for chip in chips for feature in chip.cores.features]
    unknown = [
        *((n, names) for n in image.chips if not any(map(replace(image, chips=(n,)).fits, chips))),
        *((name, features) for name in image.enables if name not in features),
    ]
    return [f"No shipped chip goes with {n!r}. {suggest(n, known)}".strip() for n, known in unknown]


def shipped_images() -> dict[str, Image]:
    names = sorted(name for name in os.listdir(shipped("firmware")) if name.endswith(".img"))
    return {name: verify(read_bytes(shipped("firmware", name), MAX_IMAGE_BYTES)) for name in names}


def read_image(name: str) -> bytes:
    """Read an image file, or a shipped image by its name or version."""
    if os.path.exists(name) or os.sep in name:
        return read_bytes(name, MAX_IMAGE_BYTES)
    return read_shipped_image(name)


def read_shipped_image(name: str) -> bytes:
    images = shipped_images()
    for file_name, image in images.items():
        stem = file_name.removesuffix(".img")
        if name.strip().lower() in (file_name, stem, image.version, *image.enables):
            return read_bytes(shipped("firmware", file_name), MAX_IMAGE_BYTES)
    hint = f"{suggest(name, images)}`npu fw list` names the images that ship."
    raise NotFound("unknown_image", f"There is no image or file {name!r}.", hint, layer="cli")


def default_images(chip: Chip, driver_version: str) -> list[Image]:
    """The main image that was released with a driver, then the microcode that the chip takes."""
    usable = [
        image
        for image in shipped_images().values()
        if image.fits(chip)
        and image.accepts(driver_version)
        and release_of(image.released_with or "0") <= release_of(driver_version)
    ]
    mains = [image for image in usable if image.kind == "main"]
    if not mains:
        message = f"No shipped firmware is for a {chip.name} with driver {driver_version}."
        hint = "Choose another driver, or start --cold and load an image from `npu fw pack`."
        raise FirmwareError("no_image", message, hint)
    newest = max(mains, key=lambda image: release_of(image.version))
    return [newest, *(i for i in usable if i.enables and {*i.enables} <= {*chip.cores.features})]
