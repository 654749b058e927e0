"""From what the user types after `--data` to data sets."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from yolojax.base import files
from yolojax.base.errors import BadFile, Problem, UserError
from yolojax.base.memory import without_collecting
from yolojax.base.names import some
from yolojax.base.settings import Settings
from yolojax.data.classes import relabelled
from yolojax.data.dataset import Dataset, Sample
from yolojax.data.formats.catalogue import Entry, canonical
from yolojax.data.formats.recognise import LABEL_FILE_SUFFIXES, catalogue_of
from yolojax.data.problems import Report
from yolojax.data.splits import Division, Splits, by_group, divided, read_all


class Source(Settings):
    path: str
    split: str | None = None


@dataclass(frozen=True)
class Data:
    splits: dict[str, Dataset]
    notes: list[str]  # for the user to see at every run
    problems: list[Problem]
    division: Division
    revisions: set[str]  # the rules that applied and that runs of format 1 lacked

    @property
    def is_as_written(self) -> bool:
        """Whether the label files alone give these images and boxes: none were held out, mended or left out."""
        return self.division.held_out is None and not self.problems and not self.revisions

    def remarks(self) -> list[str]:
        """What a command says about the data before it goes on."""
        skipped = [f"Skipped {problem}" for problem in self.problems if problem.fatal]
        return skipped + [f"Note: {note}" for note in self.notes]


@without_collecting()
def open_data(
    source: str, *, splits: Sequence[str] | None = None, skip_bad: bool = False, earlier: Division | None = None
) -> Data:
    """The `splits` asked for, under those names, or all there are. The classes do not depend on the choice.

    `earlier` is the division of a run that resumes.
    """
    report = Report()
    available = Splits(source, catalogue_of(source, report), report, earlier)
    names = available.names() if splits is None else splits
    chosen = {name: available.entries(name) for name in names}
    _count_leaks(chosen, report)
    datasets = {name: _read(available, name, entries, skip_bad) for name, entries in chosen.items()}
    data = _finished(datasets, report, skip_bad, available.division)
    if splits is not None:
        _require_usable(data, source)
    return data


@without_collecting()
def open_joined(
    train: Sequence[Source], val: Sequence[Source], *, skip_bad: bool = False, earlier: Division | None = None
) -> Data:
    """Several sources as one, as in VOC 07+12. Without any for `val`, a fifth of `train` is held out."""
    if not train:
        raise UserError("setting 'data.train' lists no source")
    report = Report()
    sources = [*train, *val]
    paths = dict.fromkeys(source.path for source in sources)
    opened = {
        path: Splits(path, catalogue_of(path, report), report, earlier and earlier._replace(pooled=False))
        for path in paths
    }
    chosen = [_entries(opened[source.path], source, "train", others=val) for source in train]
    chosen += [_entries(opened[source.path], source, "val", others=train) for source in val]
    _refuse_repeats(sources, chosen)
    parts = _with_common_classes(
        [_read(opened[s.path], "train", entries, skip_bad) for s, entries in zip(sources, chosen, strict=True)]
    )
    samples = [sample for part in parts[: len(train)] for sample in part.samples]
    held = [sample for part in parts[len(train) :] for sample in part.samples]
    division = next((each.division for each in opened.values() if each.division.held_out is not None), Division())
    if not val:
        names = [sample.name for sample in samples]
        division = Division(earlier.recalled(names) if earlier else by_group(names, samples))
        samples, held = divided(samples, division.held_out)  # type: ignore[arg-type]
        report.note(f"no source is listed for validation, so a fixed fifth is held out: {len(held):,} images")
    sides = {"train": samples, "val": held}
    datasets = {side: replace(parts[0], samples=_with_unique_ids(members)) for side, members in sides.items()}
    data = _finished(datasets, report, skip_bad, division)
    _require_usable(data, " + ".join(paths))
    return data


@without_collecting()
def open_labels(source: str, split: str = "val", as_detected: bool = False, skip_bad: bool = False) -> Dataset:
    """Ground truth to score detections against.

    COCO labels need no images and stay as written, in float64 and unclipped, so that scores equal pycocotools'.
    A lone file of labels is the whole split. With `as_detected` they are read as for a detector, given the images.
    """
    report = Report()
    available = Splits(source, catalogue_of(source, report, labels_only=True), report)
    whole = files.suffix(source) in LABEL_FILE_SUFFIXES and not as_detected
    if as_detected or (available.holds_out and not whole):
        with contextlib.suppress(UserError):
            return open_data(source, splits=[split], skip_bad=skip_bad).splits[split]
    dataset = _read(available, split, available.everything() if whole else available.entries(split))
    if not skip_bad or not dataset.samples:
        report.raise_if_fatal("Scores need every label.")
    return dataset


def _read(available: Splits, split: str, entries: Sequence[Entry], decode: bool = False) -> Dataset:
    """With `decode`, damage that only decoding shows is found now, as it has to be for the image to be left out."""
    samples = []
    for result in read_all(entries, (lambda picture: picture.read(at_least=(1, 1))) if decode else None):
        if isinstance(result, BadFile):
            available.report.reject(result)
        else:
            samples.append(result)
    catalogue = available.catalogue
    return Dataset(catalogue.classes, available.category_ids(split), _with_unique_ids(samples), catalogue.whole_image)


def _with_unique_ids(samples: Sequence[Sample]) -> tuple[Sample, ...]:
    """Ids of one type that tell the images apart: their own if they do, else their names, else their positions."""
    own = [sample.id for sample in samples]
    if len(set(own)) == len(own) and len(set(map(type, own))) <= 1:
        return tuple(samples)
    choices: list[Sequence[int | str]] = [[str(id_) for id_ in own], [s.name for s in samples], range(len(samples))]
    ids = next(choice for choice in choices if len(set(choice)) == len(samples))
    return tuple(replace(sample, id=id_) for sample, id_ in zip(samples, ids, strict=True))


def _finished(datasets: dict[str, Dataset], report: Report, skip_bad: bool, division: Division) -> Data:
    if not skip_bad:
        report.raise_if_fatal("Put that right, or pass --skip-bad to go on without broken files.")
    if {"train", "val"} <= datasets.keys():
        trained, validated = datasets["train"].object_counts(), datasets["val"].object_counts()
        if unseen := [datasets["val"].classes[label] for label in np.flatnonzero((trained == 0) & (validated > 0))]:
            report.note(f"only the validation images hold {some(unseen)}; what is never trained on scores 0")
        if not validated.any():
            report.note("no validation image holds an object, so training could not be scored")
    return Data(datasets, report.notes(), report.problems(), division, report.revisions)


def _require_usable(data: Data, source: str) -> None:
    training = "train" in map(canonical, data.splits)
    for name, dataset in data.splits.items():
        if not dataset.samples:
            why = "".join(f"; {problem}" for problem in data.problems[:1] if problem.fatal)
            raise UserError(f"{source}: split '{name}' has no usable image{why}")
        if training and canonical(name) != "test" and not any(len(sample.labels) for sample in dataset.samples):
            raise UserError(f"{source}: none of the {len(dataset):,} images of split '{name}' has a labelled object")


def _count_leaks(chosen: dict[str, list[Entry]], report: Report) -> None:
    trained = {entry.location for entry in chosen.get("train", ())}
    for entry in chosen.get("val", ()):
        if entry.location in trained:
            report.count("validation images that are also trained on", entry.location)


def _entries(available: Splits, source: Source, side: str, others: Iterable[Source]) -> list[Entry]:
    """Without a split, a source gives its side's; or all it has, if it is undivided and on this side alone."""
    if source.split is None and available.undivided and all(other.path != source.path for other in others):
        return available.everything()
    return available.entries(source.split or side)


def _refuse_repeats(sources: Sequence[Source], chosen: Sequence[list[Entry]]) -> None:
    owners: dict[str, int] = {}
    for index, entries in enumerate(chosen):
        for entry in entries:
            if (owner := owners.setdefault(entry.location, index)) != index:
                both = " and ".join(
                    f"{s.path} ({s.split or 'no split given'})" for s in (sources[owner], sources[index])
                )
                raise UserError(
                    f"{both} share images, such as {entry.name}; a split cannot be on both sides, or listed twice"
                )


def _with_common_classes(parts: Sequence[Dataset]) -> list[Dataset]:
    """The first part's classes and category ids, then those that the others add."""
    if len({part.whole_image for part in parts}) > 1:
        raise UserError("classification data and detection data cannot be joined")
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    return [relabelled(part, classes) for part in parts]
