"""`dgmm run`: many images, unattended. One bad file costs one image."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from dgmm import pooling
from dgmm.errors import DgmmError, InputError
from dgmm.hints import Json
from dgmm.inputs import open_image
from dgmm.io.export import tables
from dgmm.io.export.tables import SUMMARY
from dgmm.io.image import Image
from dgmm.io.locations import Location, redact
from dgmm.io.lock import exclusive
from dgmm.io.model_file import Model
from dgmm.job_file import Item, Job, find_items, output_names
from dgmm.pipeline import Run
from dgmm.records import fingerprint_of
from dgmm.session import Session, explaining_failures

_MOST_AT_ONCE = 16
_SMALL_IMAGE = 2**21  # pixels; the fits of larger ones take turns, to bound the driver's memory


@dataclass(eq=False)
class Batch:
    job: Job
    file: Path
    session: Session
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def run(self) -> Json:
        """Gives a record of the batch, with a row for each image."""
        job, folder = self.job, Location.of(self.job.output)
        model = Model.load(job.model) if job.model else None
        if model and "features" in job.model_fields_set and list(job.features) != model.features:
            raise InputError(f"In {self.file}, features differ from the model's. Leave them out.")
        items = find_items(job, self.file)
        self._check_folder(folder)
        names = output_names(items, folder)
        if job.dry_run:
            images: list[Json] = [
                {"image": item.name, "output": name}
                for item, name in zip(items, names, strict=True)
            ]
            return {"format": "dgmm-batch-plan", "version": 1, "images": images}
        with exclusive(folder / SUMMARY):
            failures: dict[Item, str] = {}
            if model is None and not job.per_image:
                model = self._pooled_model(items, folder / "model.json", failures)
            outcomes = self._segment_all(items, [folder / name for name in names], model, failures)
            # With ./ in front, no name is taken for a formula or needs escaping.
            rows = [
                row | {"output": f"./{name}"}
                for name, (_, found) in zip(names, outcomes, strict=True)
                for row in found
            ]
            (folder / SUMMARY).write(tables.to_csv(rows, ("output",)))
        images = [
            {key: found[0].get(key) for key in ("image", "status", "drift", "error")}
            | {"output": name, "skipped": not worked}
            for name, (worked, found) in zip(names, outcomes, strict=True)
        ]
        return {
            "format": "dgmm-batch",
            "version": 1,
            "summary": str(folder / SUMMARY),
            "images": images,
        }

    def _check_folder(self, folder: Location) -> None:
        if folder.exists() and not folder.is_folder():
            raise InputError(f"The output {folder} is a file. Give a folder.")
        if (folder / SUMMARY).exists() and b"log_likelihood" not in (folder / SUMMARY).read(
            0, 1024
        ):
            raise InputError(
                f"{folder / SUMMARY} was not written by dgmm. Choose another output folder."
            )

    def _pooled_model(
        self, items: list[Item], place: Location, failures: dict[Item, str]
    ) -> Model | None:
        """The model is kept from night to night, so that old results compare with new ones."""
        settings = fingerprint_of([], self.job, None, *pooling.FIT_GROUPS)
        earlier = pooling.earlier_model(place)
        if earlier and earlier.training.get("settings") == settings:
            self.session.progress.say(f"Using {place}. Delete it to fit again.")
            return earlier
        opened: dict[Item, Image] = {}
        for item in items:
            try:
                opened[item] = open_image(item.location.url, item.options(self.job))
            except InputError as error:
                failures[item] = str(error)
        # The usual kind of image sets the channels, so that an odd one fails and not all others.
        kinds = Counter((image.channels, image.dtype) for image in opened.values())
        order = sorted(opened, key=lambda item: -kinds[opened[item].channels, opened[item].dtype])
        while order:
            try:
                pool = pooling.as_pool([opened[item] for item in order], self.job)
                return pooling.fit_to_file(
                    pool, self.job, self.session, place, {"settings": settings}
                )
            except InputError as error:
                culprit = next((item for item in order if _is_about(error, opened[item])), None)
                if culprit is None:
                    raise
                failures[culprit] = str(error)
                order.remove(culprit)
        return None

    def _segment_all(
        self,
        items: list[Item],
        outputs: list[Location],
        model: Model | None,
        failures: dict[Item, str],
    ) -> list[tuple[bool, list[Json]]]:
        """Several images are under way at once, so that small ones keep every thread busy."""
        progress = self.session.progress
        at_once = min(self.session.resources.all_threads + 1, _MOST_AT_ONCE)
        progress.subject = self.file.name
        progress.begin("segmenting", len(items), unit="images")
        pool = ThreadPoolExecutor(at_once, "dgmm-image")
        try:
            pairs = zip(items, outputs, strict=True)
            futures = [
                pool.submit(self._segment, *pair, model, failures.get(pair[0])) for pair in pairs
            ]
            for future in as_completed(futures):
                worked, (row, *_) = future.result()
                if row["status"] == "failed":
                    progress.say(f"{row['image']} failed: {row['error']}", "warning")
                elif row["drift"] and worked:
                    progress.say(
                        f"{row['image']} has drifted from the model's training data.", "warning"
                    )
                progress.advance(1)
        except BaseException:
            self.session.stop()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]

    def _segment(
        self, item: Item, output: Location, model: Model | None, failure: str | None
    ) -> tuple[bool, list[Json]]:
        if failure is None:
            try:
                with explaining_failures():
                    run = Run.of(
                        item.location.url, item.options(self.job), self.session, model, alone=False
                    )
                    large = (
                        model is None and run.image.box.size > _SMALL_IMAGE
                    ) or run.image.has_large_units
                    with self._turn if large else nullcontext():
                        record, worked = run.store(output, replace_unfinished=True)
                rows = tables.rows_of(record, item.name)
                return worked, [{key: row.get(key) for key in tables.COLUMNS} for row in rows]
            except DgmmError as error:
                failure = str(error)
            except Exception as error:  # Even a fault of dgmm's own must not cost the night.
                failure = redact(f"{type(error).__name__}: {error}")
        return True, [{"image": item.name, "status": "failed", "error": failure}]


def _is_about(error: InputError, image: Image) -> bool:
    return str(error).startswith((f"{image.name} ", f"{image.name}/"))
