"""Walking folders on a disk."""

import itertools
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.data.exports import write
from yolojax.base import files

CAPPED_WALK = """
import resource, sys
from yolojax.base import files
from yolojax.base.errors import UserError
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
try:
    files.walk(sys.argv[1])
except UserError as error:
    print(error)
"""


def every_path(folder, above=()):
    """What a walk means, said directly."""
    if folder.resolve() in above:
        return []
    found = []
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        found += every_path(path, (*above, folder.resolve())) if path.is_dir() else [str(path)]
    return found


@pytest.mark.parametrize("seed", range(20))
def test_a_walk_gives_every_path_that_enters_no_folder_twice(tmp_path, seed):
    rng = random.Random(seed)
    homes = ["a", "a/b", "a-b", "a b/c", ".pool"]
    write(tmp_path, {f"{home}/{name}": "" for home in homes for name in ("1.jpg", "b.jpg", "notes", ".hidden")})
    for number in range(4):
        (tmp_path / rng.choice(homes) / f"link{number}").symlink_to(tmp_path / rng.choice([*homes, ".", "gone"]))
    assert files.walk(str(tmp_path)) == every_path(tmp_path)


def test_any_number_of_links_may_share_a_pool(tmp_path):
    write(tmp_path, {"pool/a.jpg": ""})
    for number in range(300):
        (tmp_path / f"set/{number:03}").mkdir(parents=True)
        (tmp_path / f"set/{number:03}/images").symlink_to(tmp_path / "pool")
    assert files.walk(f"{tmp_path}/set") == [f"{tmp_path}/set/{number:03}/images/a.jpg" for number in range(300)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize(
    "links",
    [list(itertools.permutations(range(count), 2)) for count in (12, 60)] + [[(n, n + 1) for n in range(30)] * 2],
    ids=["12 to each other", "60 to each other", "twice to the next"],
)
def test_tangled_links_are_refused_quickly(tmp_path, links):
    write(tmp_path, {f"{home}/{number}.jpg": "" for home in set(itertools.chain(*links)) for number in range(20)})
    for number, (home, target) in enumerate(links):
        (tmp_path / f"{home}/link{number}").symlink_to(tmp_path / str(target))
    command = [sys.executable, "-c", CAPPED_WALK, tmp_path]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert "over 100 paths" in ended.stdout


def test_folders_may_be_deeper_than_pythons_stack(tmp_path):
    folders = list(itertools.accumulate([str(tmp_path), *["/d"] * 1200]))[1:]
    try:
        list(map(os.mkdir, folders))
        Path(folders[-1], "a.jpg").touch()
        assert files.walk(str(tmp_path)) == [f"{folders[-1]}/a.jpg"]
    finally:
        subprocess.run(["rm", "-r", folders[0]], check=True)  # pytest's own tidying recurses
