"""Debian's gunicorn, PostgreSQL and nginx: each a master with workers, on loopback, for one test.

`cgroup` is a folder that the test has made, in which the master then starts."""

import http.client
import os
import pwd
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import TARGETS, Process, run, wait_for
from puppets import proc_bytes

LOOPBACK = "127.0.0.1"


def children(pid):
    """Those that are alive."""
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += map(int, listing.read_text().split())
    return [child for child in found if os.path.exists(f"/proc/{child}/exe")]


def family(pid):
    """The process and its descendants."""
    return [pid, *(member for child in children(pid) for member in family(child))]


def rollup(pids, field="Pss"):
    return sum(proc_bytes(pid, "smaps_rollup", field) for pid in pids)


def in_cgroup(cgroup, *command):
    entering = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', f"{cgroup}/cgroup.procs")
    return (*entering, *command) if cgroup else command


class Server(Process):
    """It is asked to end its workers, and those that are left are killed."""

    def __init__(self, *command, port, cgroup, ending=signal.SIGTERM, **options):
        super().__init__(*in_cgroup(cgroup, *command), start_new_session=True, **options)
        self.port, self.ending = port, ending

    def __exit__(self, *_):
        self.popen.send_signal(self.ending)
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        super().__exit__()

    def workers(self):
        return children(self.pid)

    def family(self):
        return family(self.pid)

    def started(self):
        """Waits until all sleep: a worker exists well before it has set itself up."""
        def all_sleep():
            pids = self.family()
            with suppress(OSError):
                return all("\nState:\tS" in Path(f"/proc/{pid}/status").read_text()
                           for pid in pids) and pids == self.family()

        wait_for(all_sleep, "the server to rest")
        return self

    def get(self, path="/"):
        """The pid of the worker that answers."""
        connection = http.client.HTTPConnection(LOOPBACK, self.port)
        try:
            connection.request("GET", path)
            return int(connection.getresponse().read())
        finally:
            connection.close()

    @contextmanager
    def load(self, path, per_second):
        """Keeps asking for `path`. Yields a list, which gets the pid of each answer."""
        answers, over = [], threading.Event()

        def ask():
            while not over.wait(1 / per_second):
                answers.append(self.get(path))

        thread = threading.Thread(target=ask)
        thread.start()
        try:
            yield answers
            assert thread.is_alive(), "a request has failed"
        finally:
            over.set()
            thread.join()


@contextmanager
def gunicorn(*options, workers=2, cgroup=None, table=0):
    """Serves targets/web_app.py. Options such as --preload and --max-requests are gunicorn's."""
    with socket.create_server((LOOPBACK, 0)) as listener, tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "config.py"
        config.write_text("def post_worker_init(worker):\n"
                          f"    open(f'{folder}/{{worker.pid}}.ready', 'w').close()\n")
        with Server("/usr/bin/gunicorn", "--bind", f"fd://{listener.fileno()}", "--workers",
                    workers, "--config", config, "--log-level", "warning", "--chdir", TARGETS,
                    *options, "web_app", port=listener.getsockname()[1], cgroup=cgroup,
                    pass_fds=[listener.fileno()], ending=signal.SIGQUIT,
                    env={"WEB_APP_TABLE": str(table), "PYTHONDONTWRITEBYTECODE": "1"}) as server:
            wait_for(lambda: len(list(Path(folder).glob("*.ready"))) >= workers, "the workers")
            yield server.started()


NGINX_CONFIG = """daemon off; worker_processes {workers}; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen {address}:{port}; return 200 $pid; }}
}}
"""


@contextmanager
def nginx(workers=2, cgroup=None):
    """Any path gives the worker's pid. SIGHUP replaces the workers."""
    with socket.create_server((LOOPBACK, 0)) as listener, tempfile.TemporaryDirectory() as folder:
        port = listener.getsockname()[1]
        listener.setblocking(False)
        Path(folder, "nginx.conf").write_text(
            NGINX_CONFIG.format(workers=workers, address=LOOPBACK, port=port))
        with Server("/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log",
                    port=port, cgroup=cgroup, pass_fds=[listener.fileno()],
                    env={"NGINX": f"{listener.fileno()};"}) as server:
            wait_for(lambda: len(server.workers()) == workers, "the workers")
            server.get()
            yield server.started()


class Postgres(Server):
    """It listens on a socket in its own folder alone."""

    def client(self):
        return self.tools / "psql", "-h", self.folder, "-p", self.port, "-U", "postgres", "-XqAt"

    def query(self, text):
        """By a backend that lives for just this."""
        return run(*self.client(), "-c", text).strip()

    @contextmanager
    def session(self):
        """`ask` takes statements that give one line in all; `backend` is the pid that serves it."""
        with Process(*self.client()) as client:
            client.backend = int(client.ask("select pg_backend_pid();"))
            yield client


@contextmanager
def postgres(*settings, cgroup=None):
    """Settings are such as "shared_buffers=64MB"."""
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = pwd.getpwnam("postgres")
    as_user = ("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user.pw_uid, user.pw_gid)
        run(*as_user, tools / "initdb", "--no-sync", "--no-locale", "--auth=trust", "-D", folder,
            cwd="/")
        settings = ("listen_addresses=", "fsync=off", "log_min_messages=panic", *settings)
        with Postgres(*as_user, tools / "postgres", "-D", folder, "-k", folder, "-p", 5432,
                      *(f"--{setting}" for setting in settings), port=5432, cgroup=cgroup,
                      ending=signal.SIGINT, cwd="/") as server:
            server.tools, server.folder = tools, folder
            status = Path(folder) / "postmaster.pid"
            wait_for(lambda: status.exists() and "ready" in status.read_text(), "PostgreSQL")
            yield server.started()
