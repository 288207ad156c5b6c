"""Real servers on loopback, for the tests and the benchmarks."""

import http.client
import math
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from werkzeug.security import generate_password_hash

HOST = "127.0.0.1"
ADMIN = ("admin", "admin-secret-0123")


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)
    return found


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=5).ok


def end(process):
    """Kill a process that leads its own group, with all that it started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Server:
    """`mlflow server` with proxied artifacts. `python` may be that of another environment."""

    def __init__(self, folder, store, app=None, python=sys.executable):
        self.folder, self.store, self.app, self.port = Path(folder), store, app, free_port()
        self.url, self.python = f"http://{HOST}:{self.port}", python

    def __enter__(self):
        command = [self.python, "-m", "mlflow", "server", "--host", HOST, "--port", str(self.port)]
        command += ["--workers", "1", "--backend-store-uri", self.store]
        command += ["--artifacts-destination", str(self.folder / "artifacts")]
        settings = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_FLASK_SERVER_SECRET_KEY": "only-for-this-test",
            "MLFLOW_AUTH_ADMIN_PASSWORD": ADMIN[1],
            "PATH": f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}",
        }
        log = self.folder / "server.log"
        with log.open("a") as stream:
            self.process = subprocess.Popen(
                command + (["--app-name", self.app] if self.app else []),
                cwd=self.folder,
                env=os.environ | settings,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        try:
            wait_until(lambda: self.process.poll() is not None or answers(f"{self.url}/health"))
            assert self.process.poll() is None, log.read_text()
        except BaseException:
            end(self.process)
            raise
        return self

    def __exit__(self, *_):
        end(self.process)

    def add_user(self, name):
        login = name, f"{name}-secret-0123"
        body = {"username": name, "password": login[1]}
        requests.post(f"{self.url}/api/2.0/mlflow/users/create", json=body, auth=ADMIN).raise_for_status()
        return login


@contextmanager
def team_server(folder, postgres):
    """A server on PostgreSQL with logins, and its users `ada` and `bob`."""
    with Server(folder, postgres.new_database(folder.name), "mlsel-basic-auth") as server:
        server.ada, server.bob = server.add_user("ada"), server.add_user("bob")
        # The server hashes the password at every request, which at the usual cost takes a third of a second.
        with closing(sqlite3.connect(folder / "basic_auth.db")) as users, users:
            for name, password in (server.ada, server.bob):
                quick = generate_password_hash(password, "pbkdf2:sha256:1000")
                users.execute("UPDATE users SET password_hash = ? WHERE username = ?", (quick, name))
        yield server


class Postgres:
    password = "database-secret-0123"

    @staticmethod
    def programs():
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        return found and Path(found).resolve().parent

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="mlsel-postgres-")), free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        (self.folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run(
            "initdb",
            "-D",
            "data",
            "-U",
            "mlflow",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        )
        options = f"-h {HOST} -p {self.port} -k {self.folder}"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")
        return self

    def __exit__(self, *_):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
        shutil.rmtree(self.folder)

    def new_database(self, name):
        self._run("createdb", "-h", HOST, "-p", str(self.port), "-U", "mlflow", name)
        return f"postgresql://mlflow:{self.password}@{HOST}:{self.port}/{name}"

    def _run(self, program, *arguments):
        settings = {"PGPASSWORD": self.password, "LC_ALL": "C"}
        command = [self.programs() / program, *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.user, env=settings, check=True, capture_output=True
        )


@contextmanager
def dask_cluster(workers, threads):
    """A client of a real scheduler, and the processes of its workers, whose tracking URI leads nowhere."""
    from distributed import Client

    port, dask = free_port(), [sys.executable, "-m", "dask"]
    address, local = (
        f"tcp://{HOST}:{port}",
        ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"],
    )
    worker = [*dask, "worker", address, "--nthreads", str(threads), "--no-nanny"]
    settings = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "MLFLOW_TRACKING_URI": "nowhere://",
    }
    processes = [
        subprocess.Popen(command + local, env=settings, stderr=subprocess.DEVNULL, start_new_session=True)
        for command in ([*dask, "scheduler", "--port", str(port)], *[worker] * workers)
    ]
    try:
        with Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=90)
            yield client, processes[1:]
    finally:
        for process in processes:
            end(process)


class RateLimit:
    """A fault that lets so many requests through in each period, and answers 429 to the rest."""

    def __init__(self, requests, seconds):
        self.requests, self.seconds, self.lock = requests, seconds, threading.Lock()
        self.period_ends, self.count = 0, 0
        self.most_refused = 0  # in one period

    def __call__(self, method, path):
        with self.lock:
            if (now := time.monotonic()) >= self.period_ends:
                self.period_ends, self.count = now + self.seconds, 0
            self.count += 1
            self.most_refused = max(self.most_refused, self.count - self.requests)
            if self.count > self.requests:
                return 429, {"Retry-After": str(math.ceil(self.period_ends - now))}
            return None


class Proxy:
    """Passes requests on to a server, except where `fault(method, path)` gives one of these:

    "down"             close the connection
    "5xx"              answer 503
    (status, headers)  answer so
    "drop"             pass the request on, and close the connection
    "hang"             pass the request on, and say nothing until the client gives up
    a float            pass the request on after so many seconds
    """

    def __init__(self, server):
        self.fault, self.faults, self.seen = lambda method, path: None, 0, []
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.seen.append((self.command, self.path, body))
                fault = proxy.fault(self.command, self.path)
                proxy.faults += fault is not None
                if fault == "5xx":
                    self.send_error(503)
                if isinstance(fault, tuple):
                    self.answer(*fault)
                if fault in ("5xx", "down") or isinstance(fault, tuple):
                    return
                time.sleep(fault if isinstance(fault, float) else 0)
                upstream = http.client.HTTPConnection(HOST, server.port)
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                content = reply.read()
                upstream.close()
                if fault == "hang":
                    self.rfile.read(1)
                elif fault != "drop":
                    kind = reply.getheader("Content-Type", "text/plain")
                    self.answer(reply.status, {"Content-Type": kind}, content)

            def answer(self, status, headers, content=b""):
                self.send_response(status)
                for name, value in (headers | {"Content-Length": str(len(content))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

            def log_message(self, *_):
                pass

        self.listener = ThreadingHTTPServer((HOST, 0), Handler)
        self.listener.handle_error = lambda *_: None  # a killed client breaks its connection
        self.url = f"http://{HOST}:{self.listener.server_port}"

    def __enter__(self):
        threading.Thread(target=self.listener.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown()
        self.listener.server_close()
