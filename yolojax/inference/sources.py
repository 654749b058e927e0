"""From what the user types as SOURCE to images, videos and cameras that are known to open."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolojax.console import say
from yolojax.data import files
from yolojax.data.images import IMAGE_SUFFIXES, ImageFile
from yolojax.data.problems import BadFile
from yolojax.errors import UserError
from yolojax.inference import camera, video

RESULTS_MARK = ".yolojax-predict"  # lies in a folder that `predict` started


@dataclass(frozen=True)
class Source:
    path: str
    stem: str  # what its results are called, below the output folder; no two sources share one
    clip: video.Clip | None = None  # an image has none
    camera: int | None = None


def find_sources(arguments: Sequence[str], skip_bad: bool) -> list[Source]:
    """In the order given, each once."""
    sources, seen, stems = [], set(), _Stems()
    for argument in arguments:
        for path, stem in _expanded(argument):
            if (real := Path(path).resolve()) not in seen:
                seen.add(real)
                try:
                    sources.append(_opened(path, stems.unique(stem)))
                except BadFile as error:
                    pass_over(error, skip_bad)
    if not sources:
        raise UserError("none of the sources can be read")
    return sources


def pass_over(error: BadFile, skip_bad: bool) -> None:
    if not skip_bad:
        raise UserError(f"{error}. Pass --skip-bad to go on without what is broken.") from None
    say(f"Skipped {error}")


def _is_camera(argument: str) -> bool:
    return argument.isdecimal() and len(argument) < 4 and not Path(argument).exists()


def _expanded(argument: str) -> list[tuple[str, str]]:
    """Paths, each with the stem that its results would like."""
    if _is_camera(argument):
        return [(argument, f"camera-{int(argument)}")]
    path = Path(argument).expanduser()
    if path.is_file():
        return [(str(path), path.stem)]
    matches = [path] if argument and path.exists() else _matches(argument)
    if not matches:
        raise UserError(f"{argument}: no such file or folder")
    if found := [pair for match in matches for pair in _media(match)]:
        return found
    raise UserError(f"{argument}: no images or videos are there")


def _matches(pattern: str) -> list[Path]:
    found = glob.glob(str(Path(pattern).expanduser()), recursive=True) if pattern else []  # noqa: PTH207
    return sorted(map(Path, found))


def _media(match: Path) -> Iterator[tuple[str, str]]:
    """A folder's results keep its layout. Earlier results inside it are not sources."""
    home, paths = (match, files.walk(str(match))) if match.is_dir() else (match.parent, [str(match)])
    folders = {folder for parent in set(map(files.parent, paths)) for folder in (Path(parent), *Path(parent).parents)}
    results = [folder for folder in folders if home in folder.parents and (folder / RESULTS_MARK).exists()]
    for path in map(Path, paths):
        if path.suffix.lower() in IMAGE_SUFFIXES | video.VIDEO_SUFFIXES and not any(map(path.is_relative_to, results)):
            yield str(path), path.relative_to(home).with_suffix("").as_posix()


def _opened(path: str, stem: str) -> Source:
    if _is_camera(path):
        return Source(f"camera {int(path)}", stem, camera.probe(int(path)), int(path))
    if files.suffix(path) in video.VIDEO_SUFFIXES:
        return Source(path, stem, video.probe(Path(path)))
    ImageFile(path).header()
    return Source(path, stem)


class _Stems:
    """Gives `a`, then `a-2` and `a-3`. Case is ignored, as some disks ignore it."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        stem = wanted
        while stem.casefold() in self._uses:
            self._uses[wanted.casefold()] += 1
            stem = f"{wanted}-{self._uses[wanted.casefold()]}"
        self._uses[stem.casefold()] = 1
        return stem
