"""The scheduler's side of the dashboard page."""

from importlib.resources import files
from typing import Any

from tornado.web import RequestHandler

from dgmm.monitor.dashboard import TOPIC

_RUNS_SHOWN = 4


class _Page(RequestHandler):
    def get(self) -> None:
        self.write(files("dgmm.monitor").joinpath("dashboard.html").read_text(encoding="utf-8"))


class _State(RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def get(self) -> None:
        latest = {state["run"]: state for _, state in self.scheduler.get_events(TOPIC)}
        runs = list(latest.values())[::-1][:_RUNS_SHOWN]
        self.set_header("Cache-Control", "no-store")
        self.write({"runs": runs, "workers": len(self.scheduler.workers)})


def add_page(dask_scheduler: Any) -> None:
    if not getattr(dask_scheduler, "has_dgmm_page", False):
        routes = [(r".*/dgmm", _Page), (r".*/dgmm/state", _State, {"scheduler": dask_scheduler})]
        dask_scheduler.http_application.add_handlers(r".*", routes)
        dask_scheduler.has_dgmm_page = True
