"""The image, the Debian package and a build from a clone. scripts/image builds for these, and runs them."""

import contextlib
import gzip
import json
import os
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pyarrow.parquet
import pytest
from deltalake import DeltaTable

from support.gateway import ROOT, free_port, wait_for
from support.postgres import database, postgres  # noqa: F401

STORAGE = os.environ["LANDFALL_IMAGES"]
BASE = os.environ["LANDFALL_BASE_IMAGE"]
CLONE = Path(os.environ["LANDFALL_CLONE"])
AS_ROOT = ["sudo"] if os.geteuid() else []
BUILDAH = [*AS_ROOT, "buildah", "--root", f"{STORAGE}/root", "--runroot", f"{STORAGE}/run"]
# Long work gives way to the tests that CI runs meanwhile, and so may take a long time.
NICE = "nice -n 19"
pytestmark = pytest.mark.timeout(3600)
RECORD = {"name": "hello", "at": "2026-03-01T08:15:00Z"}


def output(command, stdin=b""):
    done = subprocess.run(command, input=stdin, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-8000:]
    return done.stdout


class Container:
    """It shares the machine's network, so each server takes a free port on loopback."""

    def __init__(self, image, log_path):
        self.name = output([*BUILDAH, "from", "--pull-never", image]).decode().strip()
        self.config = json.loads(output([*BUILDAH, "inspect", self.name]))["Docker"]["config"]
        self.log_path = log_path
        self.options = []

    def command(self, *words):
        return [*BUILDAH, "run", "--isolation", "chroot", *self.options, self.name, "--", *words]

    def sh(self, script, stdin=""):
        return output(self.command("sh", "-ec", script), stdin.encode()).decode().strip()

    def read(self, pattern):
        return output(self.command("sh", "-ec", f"cat {pattern}"))

    @contextlib.contextmanager
    def serving(self, *words):
        """`words` end where the address goes."""
        address = f"127.0.0.1:{free_port()}"
        # Buildah answers a signal by killing its child, so the server is told by its own id.
        command = self.command("sh", "-c", 'echo $$; exec "$@"', "sh", *words, address)
        with self.log_path.open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log)
        with process.stdout:
            server = int(process.stdout.readline())
        try:
            wait_for(lambda: process.poll() is not None or b'"listening"' in self.log_path.read_bytes())
            assert process.poll() is None, self.log_path.read_text()
            yield f"http://{address}"
        finally:
            if process.poll() is None:
                self.sh(f"kill {server}")
            code = process.wait(90)
        assert code == 0, self.log_path.read_text()

    def serving_by_default(self):
        *words, address = self.config["Entrypoint"] + self.config["Cmd"]
        assert address == "0.0.0.0:8080" and "8080/tcp" in self.config["ExposedPorts"]
        return self.serving(*words)


@pytest.fixture
def new_container(tmp_path):
    made = []

    def make(image):
        made.append(Container(image, tmp_path / f"server{len(made)}.log"))
        return made[-1]

    yield make
    output([*BUILDAH, "rm", *(each.name for each in made)])


def post(url, key, **headers):
    request = Request(f"{url}/api/event", json.dumps(RECORD).encode(), {"X-API-Key": key} | headers)
    request.add_header("Content-Type", "application/json")
    with build_opener(ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def test_the_image_lands_a_record_as_its_own_user(new_container):
    container = new_container("localhost/landfall")
    key = container.sh("landfall key add acme --grant event")
    how, health_check = container.config["Healthcheck"]["Test"]
    assert how == "CMD-SHELL" and "HEALTH_URL=http://127.0.0.1:8080/readyz" in container.config["Env"]
    with container.serving_by_default() as url:
        container.sh(f"HEALTH_URL={url}/readyz; {health_check}")
        post(url, key)
        container.sh(
            f"cat >/tmp/one.json; landfall send event /tmp/one.json --url {url} --key {key}",
            json.dumps(RECORD),
        )
    with pytest.raises(AssertionError, match="curl"):
        container.sh(f"HEALTH_URL={url}/readyz; {health_check}")
    assert [json.loads(line) for line in container.read("landing/incoming/event/*").splitlines()] == [
        RECORD
    ] * 2
    assert container.sh("stat -c %u:%g landing/incoming/event/* | sort -u") == "10001:10001"


def test_the_image_writes_every_format(new_container, tmp_path):
    sinks = {
        "plain": {},
        "gzip": {"buffer": {"gzip": True}},
        "parquet": {"format": "parquet"},
        "delta": {"format": "delta"},
    }
    sinks = {name: {"type": "local", "path": f"lake/{name}"} | sink for name, sink in sinks.items()}
    settings = {"sinks": sinks, "quarantine": "plain", "defaults": {"sinks": list(sinks)}}
    container = new_container("localhost/landfall")
    container.sh("cat >landfall.json", json.dumps(settings))
    key = container.sh("landfall key add acme --grant event")
    with container.serving_by_default() as url:
        post(url, key)
        container.sh("landfall drain")
    output(["tar", "-x", "-C", tmp_path], output(container.command("tar", "-c", "-C", "lake", ".")))

    def landed(sink, suffix):
        (path,) = (tmp_path / sink / "incoming/event").glob(f"*{suffix}")
        return path

    assert json.loads(landed("plain", "").read_bytes()) == RECORD
    assert json.loads(gzip.decompress(landed("gzip", ".gz").read_bytes())) == RECORD
    delta = DeltaTable(tmp_path / "delta/incoming/event").to_pyarrow_table()
    for table in pyarrow.parquet.read_table(landed("parquet", ".parquet")), delta:
        (row,) = table.to_pylist()
        assert (row["name"], row["at"].isoformat()) == ("hello", "2026-03-01T08:15:00+00:00")


def test_the_image_has_every_library_and_what_the_deployments_need_but_no_compiler(new_container):
    container = new_container("localhost/landfall")
    container.sh("for tool in base64 dirname gzip mkdir printenv sleep; do command -v $tool; done")
    container.sh("test -s /etc/ssl/certs/ca-certificates.crt; ! command -v cc")
    assert "/gateway" in container.config["Volumes"]
    linked = container.sh("ldd /usr/bin/landfall")
    assert [name for name in ("rdkafka", "avro", "odbc", "pq") if f"lib{name}.so" not in linked] == []


def test_two_containers_join_a_fleet_and_land_a_retry_once(new_container, database):
    replicas = first, second = [new_container("localhost/landfall") for _ in range(2)]
    key = "a-key-that-both-replicas-know"
    for replica in replicas:
        replica.options = ["--env", f"FLEET_URL={database.url}"]
        replica.sh("cat >landfall.json", json.dumps({"fleet": {"postgres": "${FLEET_URL}"}}))
        replica.sh("landfall key add acme --grant event --from-stdin", key)
    with first.serving_by_default() as one, second.serving_by_default() as other:
        assert len({post(url, key, **{"Idempotency-Key": "lunch"})["id"] for url in (one, other)}) == 1
        wait_for(lambda: first.sh("landfall fleet").count(" up ") == 2, "both replicas")
    assert json.loads(first.read("landing/incoming/event/*")) == RECORD
    assert second.sh("find . -path '*/incoming/*' -type f") == ""


def lands_a_record(container, folder, user):
    container.options = ["--user", user, "--workingdir", folder]
    container.sh("landfall init")
    key = container.sh("landfall key add acme --grant event")
    with container.serving("landfall", "serve", "--listen") as url:
        post(url, key)
    assert json.loads(container.read("landing/incoming/event/*")) == RECORD


def has_completions(container, zsh_folder):
    places = {
        "bash": "bash-completion/completions/landfall",
        "zsh": f"zsh/{zsh_folder}/_landfall",
        "fish": "fish/vendor_completions.d/landfall.fish",
    }
    for shell, place in places.items():
        container.sh(f"landfall completion {shell} | cmp - /usr/share/{place}")


def test_a_build_from_a_clone_lands_a_record_once_the_clone_is_gone(new_container):
    container = new_container("localhost/landfall-build")
    container.sh("meson install -C build; cd /; rm -r /src /out; install -d -o nobody /srv/gateway")
    lands_a_record(container, "/srv/gateway", "nobody")
    has_completions(container, "site-functions")


def test_the_package_lands_a_record_on_a_new_machine_and_a_purge_keeps_it(new_container, tmp_path):
    builder = new_container("localhost/landfall-build")
    for name in "README.md", "docker", "docs", "monitoring":  # which the image's build is not sent
        output([*BUILDAH, "copy", builder.name, CLONE / name, f"/src/{name}"])
    package = builder.sh("scripts/package")
    (tmp_path / "landfall.deb").write_bytes(builder.read(package))
    contents = builder.sh(f"dpkg-deb --contents {package}")
    assert [path.name for path in (CLONE / "monitoring").iterdir() if path.name not in contents] == []

    machine = new_container(BASE)
    output([*BUILDAH, "copy", machine.name, tmp_path / "landfall.deb", "/tmp/"])
    machine.sh(f"apt-get update; {NICE} apt-get install -y --no-install-recommends /tmp/landfall.deb")
    machine.sh("grep -x 'ExecStart=/usr/bin/landfall serve' /lib/systemd/system/landfall.service")
    lands_a_record(machine, "/var/lib/landfall", "landfall")
    has_completions(machine, "vendor-completions")
    machine.options = []
    machine.sh("apt-get purge -y landfall; test ! -e /usr/bin/landfall")
    assert json.loads(machine.read("/var/lib/landfall/landing/incoming/event/*")) == RECORD


def test_the_unit_tests_pass_with_the_images_compiler_and_libraries(new_container):
    container = new_container("localhost/landfall-build")
    container.sh(f"apt-get update; {NICE} apt-get install -y --no-install-recommends libcmocka-dev")
    data = Path(os.environ.get("LANDFALL_TEST_DATA", ROOT.parent / "shared/data")).resolve()
    if data.is_dir():
        container.options += ["--volume", f"{data}:/data:ro", "--env", "LANDFALL_TEST_DATA=/data"]
    if os.environ.get("CI"):
        container.options += ["--env", "CI=true"]
    container.sh("meson configure build -Dtests=enabled")
    container.sh(f"{NICE} meson test -C build --print-errorlogs --timeout-multiplier 10")
