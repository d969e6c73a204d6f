"""Commands that keep running while a test looks at them, and what they talk to."""

import json
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psutil

from tests.support import ETDRIFT

MODELS = Path(__file__).with_name("models.py")
QUICK = {"targets": ["portable"], "checks": ["outputs"], "timeout": 3600}
_PATIENCE_SECONDS = 600


def until(condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return found


def model(name, factory="linear"):
    return {"name": name, "source": f"{MODELS}:{factory}"}


class Gate:
    """A model whose case waits until the gate is opened."""

    def __init__(self, folder, name):
        self.entry = {**model(name, "held"), "options": {"gate": str(folder / name)}}
        self._reached, self._open = folder / f"{name}.reached", folder / f"{name}.open"

    def worker(self):
        """The process that waits at the gate, if one does."""
        with suppress(OSError, ValueError, psutil.NoSuchProcess):
            process = psutil.Process(int(self._reached.read_text()))
            return process if is_alive(process) else None

    def open(self):
        self._open.touch()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def all_ended(processes):
    return until(lambda: not any(map(is_alive, processes)))


def environment(**more):
    """With none of the developer's own Prefect settings, and no venv on PATH."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return {**inherited, "PATH": os.defpath, "PREFECT_PROFILES_PATH": os.devnull, **more}


class ApiClient(httpx.Client):
    """Asks again, as Prefect's clients do, on the 503 of a request that met another's write in SQLite."""

    def __init__(self, url, login):
        super().__init__(base_url=f"{url}/api", auth=tuple(login.split(":")), timeout=120, trust_env=False)

    def send(self, request, **options):
        send = super().send
        return until(lambda: (response := send(request, **options)).status_code != 503 and response)


class Command:
    def __init__(self, folder, *arguments, program=ETDRIFT, **variables):
        self.log = folder / f"output-{time.time_ns()}.txt"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [program, *map(str, arguments)],
                stdout=log,
                stderr=log,
                cwd=folder,
                env=environment(**variables),
                start_new_session=True,
            )
        self._seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in {*self.family(), *self._seen}:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        return self.log.read_text()

    def family(self):
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        family = [parent, *parent.children(recursive=True)]
        self._seen.update(family)
        return family

    def processes(self, module):
        """Those that run the module, oldest first. Others may end while this looks."""
        found = {}
        for each in self.family():
            with suppress(psutil.NoSuchProcess):
                if module in each.cmdline():
                    found[each] = each.create_time()
        return sorted(found, key=found.get)

    def until(self, condition):
        def checked():
            ended = self.process.poll() is not None
            found = condition()
            assert found or not ended, self.output
            return found

        return until(checked)

    def says(self, pattern):
        return self.until(lambda: re.search(pattern, self.output))

    def wait(self):
        return self.process.wait(_PATIENCE_SECONDS)


class Served(Command):
    """`etdrift serve` on a free port, and its API."""

    def __init__(self, folder, *arguments, **variables):
        self.store, self._token = folder / "store", None
        super().__init__(folder, "serve", *arguments, "--port", 0, "--store", self.store, **variables)

    def ready(self):
        self.says("Serving until")
        self.url = self.says(r"UI: +(\S+)")[1]
        self.password_file = Path(self.says(r"Log in: .* (\S+)")[1])
        self.password = self.password_file.read_text().strip()
        return self

    def flow_process(self):
        """The newest, since an earlier run's may still be on its way out."""
        return self.until(lambda: self.processes("prefect.engine"))[-1]

    def api(self, path, body=None):
        with ApiClient(self.url, self.password) as client:
            if body is None:
                return client.get(path)
            if not self._token:
                issued = client.get("/csrf-token", params={"client": "test"})
                if not issued.is_success:
                    return issued
                self._token = issued.json()["token"]
            headers = {"Prefect-Csrf-Token": self._token, "Prefect-Csrf-Client": "test"}
            return client.post(path, json=body, headers=headers)

    def deployment(self, name):
        return self.api(f"/deployments/name/{name}").json()["id"]

    def submit(self, name, enforced=True, **parameters):
        body = {"parameters": parameters, "enforce_parameter_schema": enforced}
        return self.api(f"/deployments/{self.deployment(name)}/create_flow_run", body)

    def runs(self, name, *states):
        wanted = {"deployment_id": {"any_": [self.deployment(name)]}}
        found = self.api("/flow_runs/filter", {"flow_runs": wanted}).json()
        return [run for run in found if not states or run["state_type"] in states]

    def state(self, run):
        return self.api(f"/flow_runs/{run['id']}").json()["state_name"]

    def reaches(self, run, *states):
        def state():
            current = self.api(f"/flow_runs/{run['id']}").json()
            return current["state_type"] in states and current

        return self.until(state)

    def ended(self, run):
        return self.reaches(run, "COMPLETED", "FAILED", "CRASHED", "CANCELLED")

    def tasks(self, run):
        found = self.api("/task_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}}).json()
        return {task["name"]: task["state_name"] for task in found}


@contextmanager
def receiver():
    """A webhook. It gives its address and the (path, JSON) that it gets, and refuses paths with `down`."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(503 if "down" in self.path else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()
