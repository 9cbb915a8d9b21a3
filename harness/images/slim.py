"""What an image does without, since no guest calls it. A runtime's own libraries stay as Debian built them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from archdiff.harness.config.architectures import Architecture

SPARED_PACKAGES = re.compile(
    r"(dpkg|debconf|libc-l10n)$"  # only install scripts use them
    r"|python3-(sympy|coloredlogs)$"  # for onnxruntime's command-line tools
    r"|libglx-mesa0$"  # a graphics driver, with LLVM
)
OTHER_OPENCV_MODULES = re.compile(r"libopencv-(?!core|dnn|imgproc)")
"""They bring a gigabyte of GUI, video and map libraries."""
SPARED_FILES = re.compile(
    r"usr/share/(doc|man|info|locale|icons|lintian|fonts|proj|gdal)(/|$)|usr/include(/|$)"
    r"|usr/lib/python3/dist-packages/(numpy/(.*/)?tests(/|$)|.*\.pyi$|onnxruntime/capi/libonnxruntime\.so)"
    r"|usr/lib/locale/(?!C\.utf8/).*/LC_COLLATE$"  # nine tenths of the locales' size, and nothing sorts text
)
WEAK = 2


def is_spared(package: str, by: str) -> bool:
    """The binding can do without a module of OpenCV, but another module cannot."""
    return bool(SPARED_PACKAGES.match(package) or (by == "python3-opencv" and OTHER_OPENCV_MODULES.match(package)))


def is_wanted(name: str) -> bool:
    return not SPARED_FILES.match(name)


def loosen_opencv_binding(root: Path, arch: Architecture) -> None:
    """cv2 links every OpenCV module. An absent one becomes another name for the core, and its symbols optional."""
    from elftools.elf.elffile import ELFFile

    libraries = root / "usr/lib" / arch.triplet
    for binding in root.glob("usr/lib/python3/dist-packages/**/cv2*.so"):
        with binding.open("r+b") as file:
            elf: Any = ELFFile(file)
            needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
            absent = [name for name in needed if name.startswith("libopencv_") and not (libraries / name).exists()]
            for name in absent:
                (libraries / name).symlink_to(next(each for each in needed if each.startswith("libopencv_core.")))
            table = elf.get_section_by_name(".dynsym")
            for index, symbol in enumerate(table.iter_symbols() if absent else ()):
                if symbol["st_shndx"] == "SHN_UNDEF" and "2cv" in symbol.name:
                    st_info = table["sh_offset"] + index * table["sh_entsize"] + (4 if elf.elfclass == 64 else 12)
                    file.seek(st_info)
                    kind = file.read(1)[0] & 15
                    file.seek(st_info)
                    file.write(bytes([WEAK << 4 | kind]))
