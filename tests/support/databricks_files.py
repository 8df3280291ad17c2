"""A strict stand-in for a Databricks workspace's Files API and OAuth. Databricks has no emulator.

It does all that the service is allowed to: it lists in no order, in pages that may be short or empty."""

import base64
import hashlib
import re
import secrets
import threading
import time
from email.utils import formatdate
from urllib.parse import unquote

from support.stub import Stub

TOKEN = "dapi-stand-in-token"
READ_ONLY_TOKEN = "dapi-stand-in-reader"
CLIENT_ID, CLIENT_SECRET = "landfall-principal", "dose-stand-in-secret"
ID_TOKEN = "stand-in.federated.token"
ENTRA_RESOURCE = "2ff814a6-3304-4ab8-85cb-cd0e6f879c1d"


def error(status, code, message):
    return status, {}, {"error_code": code, "message": message}


def parents(path):
    return [path[: slash.start()] for slash in re.finditer("/", path)][1:]


class Workspace(Stub):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()
        self.files = {}
        self.folders = set()
        self.tokens = {TOKEN: float("inf"), READ_ONLY_TOKEN: float("inf")}
        self.token_seconds = 3600
        self.pages = {}
        self.account_id = None  # set for a host that an account's workspaces share

    def add_volume(self, name):
        self.folders.add(path := f"/Volumes/main/raw/{name}")
        return path

    def respond(self, request):
        oidc = "/oidc/accounts/{account_id}" if self.account_id else "/oidc"
        root = oidc.format(account_id=self.account_id)
        with self.lock:
            if request.path == "/.well-known/databricks-config":
                return 200, {}, {"oidc_endpoint": self.url + oidc, "account_id": self.account_id}
            if request.path == f"{root}/.well-known/oauth-authorization-server":
                base = f"{self.url}{root}/v1"
                return (
                    200,
                    {},
                    {"authorization_endpoint": f"{base}/authorize", "token_endpoint": f"{base}/token"},
                )
            if (request.method, request.path) == ("POST", f"{root}/v1/token"):
                return self.issue_token(request)
            return self.serve_files_api(request)

    def issue_token(self, request):
        basic = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        expected = {"grant_type": "client_credentials", "scope": "all-apis"}
        if offered := request.form.get("subject_token"):
            if offered != ID_TOKEN or "Authorization" in request.headers:
                return 400, {}, {"error": "invalid_grant", "error_description": f"Cannot verify {offered}"}
            expected |= {
                "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
                "subject_token": ID_TOKEN,
                "client_id": CLIENT_ID,
            }
        elif request.headers["Authorization"] != f"Basic {basic}":
            return 401, {}, {"error": "invalid_client", "error_description": "Client authentication failed"}
        is_form = request.headers.get_content_type() == "application/x-www-form-urlencoded"
        if not is_form or request.form != expected:
            return 400, {}, {"error": "invalid_request", "error_description": "Bad grant or scope"}
        self.tokens[token := secrets.token_urlsafe()] = time.time() + self.token_seconds
        return 200, {}, {"access_token": token, "token_type": "Bearer", "expires_in": self.token_seconds}

    def serve_files_api(self, request):
        route = re.fullmatch(
            r"/api/2\.0/fs/(files|directories)((?:/|[\w.~-]|%[0-9A-F]{2})+)", request.path, re.A
        )
        if not route:
            return error(404, "ENDPOINT_NOT_FOUND", "No API found")
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer" or self.tokens.get(token, 0) < time.time():
            return error(401, "UNAUTHENTICATED", "Credential was not sent or was of an unsupported type")
        if token == READ_ONLY_TOKEN and request.method not in ("GET", "HEAD"):
            return error(403, "PERMISSION_DENIED", "User does not have WRITE VOLUME on Volume")
        path = unquote(route[2], errors="strict")
        path = path.removesuffix("/") if route[1] == "directories" else path
        parts = path.split("/")[1:]
        if len(parts) < 4 or parts[0] != "Volumes" or {"", ".", ".."} & set(parts):
            return error(400, "INVALID_PARAMETER_VALUE", "Invalid path")
        if "/" + "/".join(parts[:4]) not in self.folders:
            return error(404, "NOT_FOUND", f"Volume '{'.'.join(parts[1:4])}' does not exist.")
        action, parameters = {
            ("files", "PUT"): (self.upload, {"overwrite"}),
            ("files", "GET"): (self.download, set()),
            ("files", "HEAD"): (self.download, set()),
            ("files", "DELETE"): (self.delete, set()),
            ("directories", "GET"): (self.list_folder, {"page_size", "page_token"}),
            ("directories", "HEAD"): (self.list_folder, set()),
        }.get((route[1], request.method), (None, set()))
        if not action or set(request.query) - parameters:
            return error(400, "BAD_REQUEST", "Unknown method or parameter")
        return action(request, path)

    def upload(self, request, path):
        overwrite = request.query.get("overwrite", "true")
        is_raw = request.headers["Content-Type"] == "application/octet-stream"
        if overwrite not in ("true", "false") or not is_raw:
            return error(400, "BAD_REQUEST", "Expected raw bytes, and overwrite as true or false")
        blocked = path in self.folders or any(parent in self.files for parent in parents(path))
        if blocked or (path in self.files and overwrite == "false"):
            return error(409, "ALREADY_EXISTS", "The file being created already exists.")
        self.folders.update(parents(path))
        self.files[path] = request.body, time.time()
        return 204, {}, b""

    def download(self, request, path):
        if path not in self.files:
            return error(404, "NOT_FOUND", "The file being accessed is not found.")
        content, modified = self.files[path]
        headers = {
            "Content-Type": "application/octet-stream",
            "Last-Modified": formatdate(modified, usegmt=True),
        }
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
            return 200, headers, content
        if int(wanted[1]) >= len(content):
            return error(416, "OUT_OF_RANGE", "The range is not satisfiable.")
        return 206, headers, content[int(wanted[1]) : int(wanted[2]) + 1 if wanted[2] else None]

    def delete(self, _request, path):
        if self.files.pop(path, None) is None:
            return error(404, "NOT_FOUND", "The file being accessed is not found.")
        return 204, {}, b""

    def describe(self, path):
        entry = {"name": path.rpartition("/")[2], "is_directory": path in self.folders}
        if entry["is_directory"]:
            return entry | {"path": path + "/"}
        content, modified = self.files[path]
        return entry | {"path": path, "file_size": len(content), "last_modified": int(modified * 1000)}

    def list_folder(self, request, path):
        if path not in self.folders:
            return error(404, "NOT_FOUND", "The directory being accessed is not found.")
        if token := request.query.get("page_token"):
            if (path, token) not in self.pages:
                return error(400, "INVALID_PARAMETER_VALUE", "Invalid page token")
            rest = self.pages[path, token]
        else:
            children = [child for child in (*self.files, *self.folders) if child.rpartition("/")[0] == path]
            children.sort(key=lambda child: hashlib.sha256(child.encode()).digest())
            rest = [self.describe(child) for child in children]
        size = min(int(request.query.get("page_size", 0)) or 1000, 700) if token or len(rest) < 700 else 0
        page = {"contents": rest[:size]} if rest[:size] else {}
        if rest[size:]:
            page["next_page_token"] = token = secrets.token_urlsafe() + "+/="
            self.pages[path, token] = rest[size:]
        return 200, {}, page
