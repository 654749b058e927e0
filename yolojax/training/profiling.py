"""`--profile`: a trace of a few steps, in which each operation is named for its part of the step."""

import contextlib
import gzip
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
from etils import epath

from yolojax.base.outputs import write_whole

SCOPE = re.compile(r"[/(](augment|network|loss|optimizer)[/)]")
OPERATION = re.compile(r'%(\S+) = .*op_name="([^"]*)"')


@contextlib.contextmanager
def profiled(folder: epath.Path, program: str) -> Iterator[None]:
    """`program` is the HLO text of the compiled step."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Python's calls would crowd the operations out of the JSON trace
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            yield
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            content = file.read_bytes()
            content = _with_scopes(content, program) if file.name.endswith(".trace.json.gz") else content
            write_whole(folder / file.relative_to(scratch), content)


def _with_scopes(trace: bytes, program: str) -> bytes:
    """XLA's trace names operations by their numbers alone."""
    scopes = {name: found[1] for name, origin in OPERATION.findall(program) if (found := SCOPE.search(origin))}
    content = json.loads(gzip.decompress(trace))
    for event in content["traceEvents"]:
        if scope := scopes.get(event.get("args", {}).get("hlo_op")):
            event |= {"name": f"{scope}/{event['name']}", "cat": scope}
    return gzip.compress(json.dumps(content).encode(), compresslevel=1)
