"""Writers of small files in microscopes' formats. Each returns the path of the file it names."""

import json
import struct

import numpy as np
import tifffile

from tests.io.cases import make_drifting_movie


def describe_metaseries_plane(seconds, z=0.0, state="on"):
    properties = {
        "spatial-calibration-state": state,
        "spatial-calibration-x": 0.65,
        "spatial-calibration-y": 0.65,
        "spatial-calibration-units": "um",
        "acquisition-time-local": f"20240816 09:{seconds // 60:02}:{seconds % 60:02}.000",
        "z-position": z,
    }
    elements = (
        f'<prop id="{key}" type="string" value="{value}"/>' for key, value in properties.items()
    )
    return f"<MetaData><PlaneInfo>{''.join(elements)}</PlaneInfo></MetaData>"


def write_metaseries(path, descriptions):
    with tifffile.TiffWriter(path) as tiff:
        for plane, text in zip(make_drifting_movie(len(descriptions)), descriptions, strict=True):
            tiff.write(plane, description=text, software="MetaSeries", metadata=None)
    return path


def write_metamorph_index(directory):
    """Write two time points of three z planes, whose axis only the index specifies."""
    for t in (1, 2):
        descriptions = [describe_metaseries_plane(120 * t + z) for z in range(3)]
        write_metaseries(directory / f"exp_w1GFP_t{t}.TIF", descriptions)
    lines = ['"NDInfoFile", Version 1.0', '"DoTimelapse", TRUE', '"WaveName1", "GFP"']
    lines += ['"WaveDoZ1", TRUE', '"DoZSeries", TRUE', '"EndFile"']
    (directory / "exp.nd").write_text("\r\n".join(lines))
    return directory / "exp.nd"


def write_stk(path, frames):
    """Write one page followed by the other planes, with timestamps 2 min apart."""
    records = [(0, 1, 2460000, 120_000 * t, 2460000, 0) for t in range(len(frames))]
    uic2_tag = (33629, 5, 3 * len(frames), np.ravel(records).tolist(), True)
    tags = [(33628, 5, 1, (0, 1), True), uic2_tag]
    tifffile.imwrite(path, frames[0], extratags=tags, metadata=None)
    # The count of the UIC2 tag is that of the planes, each of which has three rationals.
    written, required = (struct.pack("<HHI", 33629, 5, n * len(frames)) for n in (3, 1))
    path.write_bytes(path.read_bytes().replace(written, required, 1) + frames[1:].tobytes())
    return path


def write_harmony_index(directory):
    images = ""
    for t, plane in enumerate(make_drifting_movie(3)):
        for channel, channel_name in (1, "Alexa 488"), (2, "HOECHST 33342"):
            name = f"r02c02f01p01-ch{channel}sk{t + 1}fk1fl1.tiff"
            tifffile.imwrite(directory / name, plane)
            images += (
                f'<Image Version="1"><URL>{name}</URL><ChannelID>{channel}</ChannelID>'
                f"<ChannelName>{channel_name}</ChannelName>"
                '<ImageResolutionX Unit="m">6.5E-07</ImageResolutionX>'
                '<ImageResolutionY Unit="m">6.5E-07</ImageResolutionY>'
                f"<AbsTime>2021-01-01T10:0{2 * t}:0{channel}.1234567+01:00</AbsTime></Image>"
            )
    (directory / "Index.idx.xml").write_text(f"<Images>{images}</Images>")
    return directory / "Index.idx.xml"


def write_leica_properties(directory):
    for t, plane in enumerate(make_drifting_movie(3)):
        tifffile.imwrite(directory / f"Series 1_t{t}_ch00.tif", plane)
    path = directory / "MetaData" / "Series 1_Properties.xml"
    path.parent.mkdir()
    path.write_text(
        '<DimensionDescription DimID="X" NumberOfElements="96" Length="61.75" Unit="µm"/>'
        '<DimensionDescription DimID="Y" NumberOfElements="48" Length="30.55" Unit="µm"/>'
        '<DimensionDescription DimID="T" NumberOfElements="3" Length="4m0s" Voxel="120.0 s"/>',
        encoding="utf-8",
    )
    return path


def write_micromanager_stack(path, indices, **summary):
    """Write a plane, filled with 1000 + its digits, for each (channel, z, frame, position)."""
    header = json.dumps({"MicroManagerVersion": "2.0", "Interval_ms": 1000} | summary).encode()
    content = bytearray(40) + header + b" " * (len(header) % 2)
    first_offset, entries = len(content), b""
    for number, index in enumerate(indices, start=1):
        pixels = np.full((20, 24), 1000 + int("".join(map(str, index))), "<u2").tobytes()
        text = json.dumps({"ElapsedTime-ms": 120_000 * index[2], "PixelSizeUm": 0.65}).encode()
        text = text.ljust(64) + b"\0\0"
        offset, data_offset = len(content), len(content) + 2 + 12 * 8 + 4
        text_offset = data_offset + len(pixels)
        tags = [(256, 4, 1, 24), (257, 4, 1, 20), (258, 3, 1, 16), (262, 3, 1, 1)]
        tags += [(273, 4, 1, data_offset), (278, 4, 1, 20), (279, 4, 1, len(pixels))]
        tags += [(51123, 2, len(text), text_offset)]
        next_offset = text_offset + len(text) if number < len(indices) else 0
        content += struct.pack("<H", 8) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        content += struct.pack("<I", next_offset) + pixels + text
        entries += struct.pack("<5I", *index, offset)
    offsets = first_offset, 54773648, len(content), 483765892, 0, 99384722, 0
    content[:40] = b"II*\0" + struct.pack("<9I", *offsets, 2355492, len(header))
    path.write_bytes(content + struct.pack("<II", 3453623, len(indices)) + entries)
    return path


def write_lsm(path):
    """Write three frames 2 min apart, each followed by a thumbnail, with a 1 s setting."""
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    fields = {"MagicNumber": 67127628, "StructureSize": info.nbytes, "ScanType": 3}
    fields |= {"DimensionX": 96, "DimensionY": 48, "DimensionZ": 1, "DimensionChannels": 1}
    fields |= {"DimensionTime": 3, "VoxelSizeX": 0.65e-6, "VoxelSizeY": 0.65e-6}
    for name, value in (fields | {"TimeIntervall": 1, "OffsetTimeStamps": 100_000}).items():
        info[name] = value
    with tifffile.TiffWriter(path) as tiff:
        tags = [(34412, "B", info.nbytes, info.tobytes(), True)]
        for plane in make_drifting_movie(3):
            tiff.write(plane, extratags=tags, metadata=None)
            tiff.write(np.zeros((8, 8, 3), np.uint8), subfiletype=1, metadata=None)
            tags = []
    timestamps = struct.pack("<ii3d", 32, 3, 5, 125, 245)
    path.write_bytes(path.read_bytes().ljust(100_000, b"\0") + timestamps)
    return path


# Each acquisition has 0.65 µm pixels and frames 2 min apart.
ACQUISITION_WRITERS = {
    "metaseries": lambda directory: write_metaseries(
        directory / "a.tif", [describe_metaseries_plane(120 * t) for t in range(3)]
    ),
    "metamorph index": write_metamorph_index,
    "harmony index": write_harmony_index,
    "leica properties": write_leica_properties,
    "lsm": lambda directory: write_lsm(directory / "a.lsm"),
    "micro-manager": lambda directory: write_micromanager_stack(
        directory / "a_MMStack.ome.tif", [(0, 0, t, 0) for t in range(3)], Frames=3
    ),
}
