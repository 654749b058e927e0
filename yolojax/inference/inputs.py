"""From what the user types as SOURCE to images, videos and cameras that are known to open."""

import glob
import mimetypes
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from yolojax.base import files
from yolojax.base.console import say
from yolojax.base.errors import BadFile, UserError
from yolojax.data.headers import NeedsExtra, NotAnImage
from yolojax.data.images import IMAGE_SUFFIXES, ImageFile
from yolojax.inference import camera, video

RESULTS_MARK = ".yolojax-predict"  # lies in a folder that `predict` started

_LABEL_SUFFIXES = frozenset({".csv", ".json", ".txt", ".xml", ".yaml"})  # there may be a million; none is opened
_JPEGS_IN_A_ROW = frozenset({".mjpeg", ".mjpg"})
_ALSO_TYPESCRIPT = frozenset({".mts", ".ts"})
_RAW_SUFFIXES = frozenset({".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"})
_OTHER_MEDIA = {".dav", ".dcm", ".exr", ".fits", ".hdr", ".jxl", ".m3u8", ".psd", ".qoi", ".tga", ".yuv"}


@dataclass(frozen=True)
class Source:
    path: str
    stem: str  # what its results are called, below the output folder; no two sources share one
    clip: video.Clip | None = None  # an image has none
    camera: int | None = None


class _Candidate(NamedTuple):
    path: str
    stem: str  # that its results would like
    named: bool = False  # by the user, rather than met in a folder or matched by a glob


def find_sources(arguments: Sequence[str], skip_bad: bool) -> list[Source]:
    """In the order given, each path once. Two links to one file are two sources."""
    sources: list[Source] = []
    is_media: dict[Path, bool] = {}
    uses: dict[str, int] = {}

    def take(candidate: _Candidate) -> bool:
        """Whether it is an image or a video, or is reported as a broken one."""
        try:
            source = _opened(candidate.path)
        except BadFile as error:
            return _report(error, candidate, skip_bad)
        sources.append(replace(source, stem=_unique(candidate.stem, uses)))
        return True

    for argument in arguments:
        found = False
        for candidate in _expanded(argument):
            if (key := Path(os.path.abspath(candidate.path))) not in is_media:  # noqa: PTH100
                is_media[key] = take(candidate)
            found |= is_media[key]
        if not found:
            raise UserError(f"{argument}: no images or videos are there")
    if not sources:
        raise UserError("none of the sources can be read")
    return sources


def _report(error: BadFile, candidate: _Candidate, skip_bad: bool) -> bool:
    """Unless the file is plainly something else. Only what should have opened, by its name, stops the run."""
    suffix, unknown = files.suffix(candidate.path), isinstance(error, NotAnImage | video.NotAVideo)
    if candidate.named:
        pass_over(error, skip_bad)
    elif suffix in _ALSO_TYPESCRIPT and _is_text(candidate.path):
        return False
    elif suffix in IMAGE_SUFFIXES | video.VIDEO_SUFFIXES and not isinstance(error, NeedsExtra):
        pass_over(error, skip_bad)
    elif not unknown or _named_like_media(suffix):
        say(f"Skipped {error}")
    else:
        return False
    return True


def _named_like_media(suffix: str) -> bool:
    return suffix in _RAW_SUFFIXES | _OTHER_MEDIA or mimetypes.types_map.get(suffix, "").startswith(
        ("image/", "video/")
    )


def _is_text(path: str) -> bool:
    with files.opened(path) as file:
        start = file.read(4096)
    return bool(start) and b"\0" not in start


def pass_over(error: BadFile, skip_bad: bool) -> None:
    if not skip_bad:
        raise UserError(f"{error}. Pass --skip-bad to go on without what is broken.") from None
    say(f"Skipped {error}")


def _is_camera(argument: str) -> bool:
    return argument.isdecimal() and len(argument) < 4 and not Path(argument).exists()


def _expanded(argument: str) -> list[_Candidate]:
    if _is_camera(argument):
        return [_Candidate(argument, f"camera-{int(argument)}", named=True)]
    path = Path(argument).expanduser()
    if path.is_file():
        return [_Candidate(str(path), path.stem, named=True)]
    matches = [path] if argument and path.exists() else sorted(_matches(str(path))) if argument else []
    if not matches:
        raise UserError(f"{argument}: no such file or folder")
    return [candidate for match in matches for candidate in _files_of(match)]


def _matches(pattern: str) -> set[Path]:
    """`**` is left to `files.walk`, since `glob` goes round and round folders that link to each other."""
    parts = Path(pattern).parts
    if "**" not in parts:
        return set(map(Path, glob.glob(pattern)))  # noqa: PTH207
    at = parts.index("**")
    tops = {top for top in _matches(str(Path(*parts[:at]))) if top.is_dir()}
    if not parts[at + 1 :]:
        return tops
    folders = {folder for top in tops for folder in _folders(files.walk(str(top))) if folder.is_relative_to(top)}
    return {match for folder in folders for match in _matches(str(Path(glob.escape(str(folder)), *parts[at + 1 :])))}


def _folders(paths: Sequence[str]) -> set[Path]:
    """All that lie above any of them."""
    return {folder for parent in set(map(files.parent, paths)) for folder in (Path(parent), *Path(parent).parents)}


def _files_of(match: Path) -> Iterator[_Candidate]:
    """A folder's results keep its layout. Earlier results inside it are not sources."""
    home, paths = (match, files.walk(str(match))) if match.is_dir() else (match.parent, [str(match)])
    results = [folder for folder in _folders(paths) if home in folder.parents and (folder / RESULTS_MARK).exists()]
    for path in (Path(path) for path in paths if files.suffix(path) not in _LABEL_SUFFIXES):
        # Opening a pipe would wait for ever. A broken link is kept, to be reported.
        if (path.is_file() or not path.exists()) and not any(map(path.is_relative_to, results)):
            yield _Candidate(str(path), path.relative_to(home).with_suffix("").as_posix())


def _opened(path: str) -> Source:
    """By its contents. The suffix only chooses the words for what is neither an image nor a video."""
    if _is_camera(path):
        return Source(f"camera {int(path)}", "", camera.probe(int(path)), int(path))
    suffix, as_image = files.suffix(path), None
    if suffix in _RAW_SUFFIXES:  # most pass for a TIFF, of their thumbnail
        raise NotAnImage(path, "is a camera's raw file; develop it into an ordinary image")
    try:
        if suffix not in _JPEGS_IN_A_ROW and not ImageFile(path).header().animated:
            return Source(path, "")
    except NotAnImage as error:
        as_image = error
    try:
        return Source(path, "", video.probe(Path(path)))
    except video.NotAVideo:
        if as_image and suffix not in video.VIDEO_SUFFIXES:
            raise as_image from None
        raise


def _unique(wanted: str, uses: dict[str, int]) -> str:
    """Gives `a`, then `a-2` and `a-3`, and counts them in `uses`. Case is ignored, as some disks ignore it."""
    stem = wanted
    while stem.casefold() in uses:
        uses[wanted.casefold()] += 1
        stem = f"{wanted}-{uses[wanted.casefold()]}"
    uses[stem.casefold()] = 1
    return stem
