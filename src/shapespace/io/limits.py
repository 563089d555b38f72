"""Size limits above which an input is rejected before decoding. All are far above real use."""

from shapespace.core.errors import InputError

MAX_IMAGE_PIXELS = 2**30  # per plane: 32,768 × 32,768
MAX_OUTLINE_VERTICES = 1_000_000
MAX_ZIP_MEMBER_BYTES = 4 * 2**30  # A member is decompressed into memory.
MAX_ZIP_BYTES = 256 * 2**30  # Masks compress 1000:1, so the compression ratio cannot be limited.
MAX_ZIP_DEPTH = 2  # a zip of RoiSet.zip files
MAX_WORKBOOK_BYTES = 2 * 2**30  # decompressed
MAX_DOCUMENT_BYTES = 2 * 2**30  # A JSON file, _seg.npy or MATLAB array is loaded completely.
MAX_ARRAY_PLANES = 1_000_000  # in a NumPy, HDF5 or Zarr array, or a video
MAX_ARRAY_CHUNKS = 10_000_000
MAX_GRAPH_BYTES = 16 * 2**30  # A GEFF graph is loaded completely, with its polygons.
MAX_ZARR_DEPTH = 8  # levels of groups; the fields of a plate are at level 3
MAX_XML_BYTES = 32 * 2**30  # XML is streamed.
MAX_SIDECAR_BYTES = 16 * 2**20  # MetaMorph's .nd, and the part of Leica's XML that is searched
MAX_AXIS_LENGTH = 10_000_000  # frames, channels or z planes in Micro-Manager's index map
MAX_NESTING = 100  # levels of JSON or XML


def check_limit(source: object, actual: int, limit: int, quantity: str, hint: str) -> None:
    """Raise InputError if ``actual`` exceeds ``limit``. ``quantity`` names what is counted."""
    if actual > limit:
        raise InputError(f"{source}: {actual:,} {quantity}, over the limit of {limit:,}. {hint}")
