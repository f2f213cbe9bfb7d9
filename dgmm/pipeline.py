"""The stages of a run, in order: open, plan, fit, label, record."""

from __future__ import annotations

import os
import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from dgmm import measures
from dgmm.engine.blocks import Blocks
from dgmm.engine.events import Progress
from dgmm.engine.labelling import Ledger, count_only, reconcile, write_pyramid
from dgmm.engine.plan import Plan
from dgmm.errors import InputError
from dgmm.inputs import conform_to_model, files_of, fingerprint, open_image
from dgmm.io import ngff
from dgmm.io.image import Image
from dgmm.io.journal import Journal
from dgmm.io.locations import Location
from dgmm.io.lock import exclusive
from dgmm.io.model_file import Model
from dgmm.io.output import FORMAT, JOURNAL, VERSION, Output
from dgmm.io.output_arrays import LABELS, OutputArrays
from dgmm.io.pyramid import Pyramid
from dgmm.io.read.detect import is_path
from dgmm.options import Options
from dgmm.pixels.block import count_valid
from dgmm.pixels.classify import Tally
from dgmm.planning import classifier_for, plan_for, plan_record
from dgmm.session import Session
from dgmm.training import check_start, most_segments, starting_model, train
from dgmm.version import __version__

Json = dict[str, Any]


def settings_of(options: Options, *groups: str) -> Json:
    """Options as a record keeps them: files by name, and arrays and models by a word."""

    def plain(name: str, value: Any) -> Any:
        if isinstance(value, float):
            return value if value - value == 0 else str(value)
        if value is None or isinstance(value, bool | int | tuple):
            return value
        if not is_path(value):
            return f"a {type(value).__name__}"
        return str(Location.of(value)) if name in ("mask", "scribbles") else os.fspath(value)

    return {name: plain(name, value) for name, value in options.of_groups(*groups).items()}


def fingerprint_of(images: list[Image], options: Options, model: Model | None, *groups: str) -> str:
    """Files count by their content, so the way that their paths are spelled does not."""
    settings = settings_of(options, "Input", *groups) | {"mask": None, "scribbles": None}
    if start := model or starting_model(options):
        settings["init"] = start.to_json()
    return fingerprint(images, settings)


def fit_facts(model: Model) -> Json:
    """What a run record says of the fit."""
    elsewhere = ("warnings", "images", "valid_pixels", "histograms", "component_scores")
    return {key: value for key, value in model.training.items() if key not in elsewhere}


@dataclass(eq=False)
class Run:
    """The segmentation of one image."""

    image: Image
    options: Options
    session: Session
    progress: Progress
    given_model: Model | None = None

    @classmethod
    def of(
        cls,
        given: Any,
        options: Options,
        session: Session,
        model: Model | None = None,
        progress: Progress | None = None,
    ) -> Run:
        if model is None:
            most_segments(options)
            image = check_start(open_image(given, options), options)
        else:
            options = options.model_copy(update={"scribbles": None})
            image = conform_to_model(open_image(given, options), model, options)
        progress = progress or session.progress
        progress.subject = image.name
        return cls(image, options, session, progress, model)

    def plan(self) -> tuple[Plan, Json]:
        return plan_for(self.image, self.options, self.session.resources, self.given_model)

    def dry_run(self, location: Location | None) -> Json:
        if location:
            Output(location, self.options.ome_zarr).earlier_record(self._inputs)
        return plan_record(self.image, self.plan()[1])

    @property
    def _groups(self) -> list[str]:
        return ["Output"] if self.given_model else ["Model", "Fit", "Output"]

    @property
    def _inputs(self) -> list[Location]:
        return files_of(self.image)

    def model(self, plan: Plan, journal: Journal | None = None) -> Model:
        self.session.require_visible(self._inputs[:1])
        return self.given_model or train(
            [self.image], [plan], self.options, self.session, self.progress, journal or Journal()
        )

    def measure(self, model: Model) -> Json:
        """The run record, with nothing stored."""
        plan, described = self.plan()
        classifier = classifier_for(self.image, model, self.options)
        tally = count_only(self.image, classifier, plan.blocks, self.session.compute, self.progress)
        return self._record(model, tally) | {"plan": described}

    def store(self, location: Location, replace_unfinished: bool = False) -> tuple[Json, bool]:
        """Make the output, or what is missing of it. Also says whether there was work to do."""
        output = Output(location, self.options.ome_zarr)
        earlier = output.earlier_record(self._inputs)
        identity = fingerprint_of([self.image], self.options, self.given_model, *self._groups)
        if earlier and self._is_finished(earlier, identity, location):
            return earlier, False
        with exclusive(location):
            seen, earlier = earlier, output.earlier_record(self._inputs)  # now it cannot change
            if earlier and earlier != seen and self._is_finished(earlier, identity, location):
                return earlier, False
            unfinished = bool(earlier and not earlier["complete"])
            ours = bool(earlier and earlier["fingerprint"] == identity)
            same = ours and unfinished and not (self._opaque and self.options.overwrite)
            # If it is ours and complete, it has lost its labels, or a Dask array has changed.
            changed = not ours or (self._opaque and not unfinished)
            if (
                earlier
                and changed
                and not (self.options.overwrite or (replace_unfinished and unfinished))
            ):
                raise InputError(
                    f"{location} came from another input, model or settings. "
                    "Give --overwrite to replace it, or choose another path."
                )
            try:
                return self._write(output, identity, earlier, same), True
            except InputError:
                if earlier is None and location.exists():
                    output.discard()
                raise

    @property
    def _opaque(self) -> bool:
        """Whether the input is a Dask array, which can read changed files under the same name."""
        return getattr(self.image.source.stored, "is_dask", False)

    def _is_finished(self, earlier: Json, identity: str, location: Location) -> bool:
        if not (
            earlier["complete"]
            and earlier["fingerprint"] == identity
            and (location / LABELS / 0).exists()
        ):
            return False
        if not self._opaque:
            return True
        again = self.measure(Model.load(earlier["model"]))
        counts = [[row["pixels"] for row in record["segments"]] for record in (earlier, again)]
        scores = [record["fit"]["log_likelihood"] for record in (earlier, again)]
        return counts[0] == counts[1] and abs(scores[0] - scores[1]) < 1e-6

    def _write(self, output: Output, identity: str, earlier: Json | None, same: bool) -> Json:
        started = time.monotonic()
        plan, described = self.plan()
        unfinished = {
            "format": FORMAT,
            "version": VERSION,
            "complete": False,
            "fingerprint": identity,
        }
        state = earlier.get("resume") if earlier and same else None
        if earlier is None:
            output.write_record(unfinished)
        self.session.require_visible([output.location])
        if state:
            model = Model.load(state["model"])
            pyramid = Pyramid.from_json(state["pyramid"])
        else:
            # An earlier output stays whole until the new input has been read through.
            model, pyramid = (
                self.model(plan, Journal(output.location / JOURNAL, identity)),
                plan.pyramid,
            )
            if self.given_model and earlier and earlier["complete"]:
                self._read_through(plan)
        segments = model.segments
        self.progress.names = segments.names
        self.progress.weights = [
            segments.mixture.weights[members].sum() for members in segments.members
        ]
        planes = 0 if self.options.support == "none" else len(segments.names)
        arrays = OutputArrays(
            output.location, output.version, self.image.axes, planes, self.options.support
        )
        fixed = {"model": model.to_json(), "pyramid": asdict(pyramid)}

        def save(ledger: Ledger) -> None:
            output.write_record(unfinished | {"resume": fixed | ledger.to_json()})

        if state:
            ledger = reconcile(Ledger.from_json(state), arrays, pyramid)
            self.progress.say(
                f"Resuming with {len(ledger.done[0])} of {len(pyramid.stages[0].blocks)} blocks "
                "written."
            )
        else:
            if earlier:
                output.clear(unfinished)
            arrays.create(pyramid)
            ledger = Ledger([set() for _ in pyramid.stages])
        if len(pyramid.stages[0].blocks) > 1:
            save(ledger)
        classifier = classifier_for(self.image, model, self.options)
        tally = write_pyramid(
            self.image,
            classifier,
            arrays,
            pyramid,
            ledger,
            save,
            self.session.compute,
            self.progress,
        )
        record: Json = self._record(model, tally) | {"fingerprint": identity, "plan": described}
        record["output"] = {
            "ome_zarr": output.version,
            "support": self.options.support,
            "levels": len(pyramid.levels),
        }
        record["seconds"] = round(time.monotonic() - started, 3)
        place = self.image.axes, self.image.rulers, pyramid, record["segments"]
        certain = 1.0 if self.options.support == "float32" else 255
        output.finish(
            record,
            ngff.label_metadata(*place),
            ngff.support_metadata(*place, certain) if planes else None,
        )
        return record

    def _read_through(self, plan: Plan) -> None:
        self.progress.begin("checking the input", self.image.box.size)
        blocks = Blocks(self.image, plan.blocks, (0, 0, 0, 0), self.session.compute, self.progress)
        if not blocks.reduce("check", count_valid, sum, int, None):
            raise self._no_valid_pixel()

    def _no_valid_pixel(self) -> InputError:
        return InputError(
            f"{self.image.name} has no valid pixel. Check --nodata, --mask and --channels."
        )

    def _record(self, model: Model, tally: Tally) -> Json:
        table = measures.segment_table(self.image, model, tally)
        valid = sum(row["pixels"] for row in table)
        if not valid:
            raise self._no_valid_pixel()
        fit = fit_facts(model) | measures.fit_score(model, tally)
        warnings = list(self.image.source.warnings)
        if self.given_model:
            fit = {
                key: fit[key]
                for key in ("converged", "log_likelihood", "misfit", "drift")
                if key in fit
            }
            fit |= {"iterations": 0, "passes": 0}
            if fit["drift"]:
                warnings.append(
                    "The image does not look like the model's training data. "
                    "Check its staining and exposure."
                )
        else:
            fit["drift"] = False
            warnings += model.training["warnings"]
        for warning in warnings:
            self.progress.say(warning, "warning")
        return {
            "format": FORMAT,
            "version": VERSION,
            "complete": True,
            "image": self.image.describe()
            | {"valid_pixels": valid, "stamp": self.image.quick_stamp()},
            "model": model.to_json(),
            "fit": fit,
            "segments": table,
            "warnings": warnings,
            "settings": settings_of(self.options, "Input", *self._groups),
            "dgmm_version": __version__,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
        }
