"""Gives S3's, GCS's, Azure's and the Hub's documented replies, in pages, and fails to order."""

import base64
import bisect
import gzip
import hashlib
import hmac
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

import google_crc32c
from servers import s3_environment

COMMIT = "c0" * 20
PAGE = 400
AZURE_KEY = base64.b64encode(b"a key for tests").decode()


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    port: int
    is_listing: bool = False
    sent: int = 0


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    # Hang up after this many bytes of the body.
    cut: int | None = None


class FakeStores(ThreadingHTTPServer):
    """`meddle(request, reply)` may change a reply, or return another."""

    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.objects, self.requests, self.meddle = {}, [], lambda request, reply: None
        self.commit, self.gzip_encoded = COMMIT, set()
        self.folders, self.blocks, self.writing = set(), {}, threading.Lock()
        self.endpoint = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.urls = {
            "s3": "s3://bucket",
            "gcs": "gs://bucket",
            "azure": "az://bucket",
            "hub": "hf://datasets/owner/name",
            "web": f"{self.endpoint}/site",
        }
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def environment(self):
        """What leads each client here."""
        azure = f"AccountName=account;AccountKey={AZURE_KEY};BlobEndpoint={self.endpoint}/account"
        return s3_environment(self.endpoint) | {
            "STORAGE_EMULATOR_HOST": self.endpoint,
            "HF_ENDPOINT": self.endpoint,
            "AZURE_STORAGE_CONNECTION_STRING": azure,
        }

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        """Clients hang up on replies that they no longer need."""

    def receive(self, file, length):
        return file.read(length)

    def downloads(self):
        return [r for r in self.requests if r.method == "GET" and not r.is_listing and r.sent]

    def answer(self, request):
        for pattern, method in [
            (r"/bucket/?", self.s3_list),
            (r"/bucket/(.+)", self.xml_api),
            (r"/(?:site|cdn)/(.+)", self.content),
            (r"/upload/storage/v1/b/bucket/o", self.gcs_upload),
            (r"/storage/v1/b/bucket/o", self.gcs_list),
            (r"/storage/v1/b/bucket/o/(.+)", self.gcs_about),
            (r"/download/storage/v1/b/bucket/o/(.+)", self.gcs_content),
            (r"/account/([^/]+)/?(.*)", self.azure),
            (r"/api/\w+/owner/name/revision/(?:main|refs/convert/parquet)", self.hub_revision),
            (rf"/api/\w+/owner/name/tree/{self.commit}/?(.*)", self.hub_tree),
            (rf"/(?:datasets/)?owner/name/resolve/(?:main|{self.commit})/(.+)", self.hub_content),
        ]:
            if found := re.fullmatch(pattern, request.path, re.DOTALL):
                return method(request, *found.groups())
        return Reply(404, b"<Error><Code>NoSuchBucket</Code></Error>")

    def tag(self, key):
        return hashlib.md5(self.objects[key]).hexdigest()

    def generation(self, key):
        return str(int(self.tag(key)[:12], 16))

    def page(self, request, prefix, token, first=""):
        """A token is the key that the page begins at, in hex."""
        request.is_listing = True
        keys = sorted(k for k in self.objects.copy() if k.startswith(prefix))
        start = bisect.bisect_left(keys, bytes.fromhex(token).decode() if token else first)
        following = keys[start + PAGE : start + PAGE + 1]
        return keys[start : start + PAGE], following[0].encode().hex() if following else None

    def xml_api(self, request, key):
        """Objects in S3, and GCS's uploads in parts, which have the same form."""
        query = request.query
        if request.method in ("GET", "HEAD"):
            return self.content(request, key)
        if request.method == "DELETE":
            if "uploadId" not in query:
                self.objects.pop(key, None)
            return Reply(204)
        if "uploads" in query:
            space = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
            name = "InitiateMultipartUploadResult"
            return Reply(200, f"<{name} {space}><UploadId>1</UploadId></{name}>".encode())
        if request.method == "POST":
            numbers = re.findall(r"<PartNumber>(\d+)", request.body.decode())
            self.objects[key] = b"".join(self.blocks.pop((key, n)) for n in numbers)
            name = "CompleteMultipartUploadResult"
            return Reply(200, f'<{name}><ETag>"{self.tag(key)}"</ETag></{name}>'.encode())
        if not has_right_checksum(request):
            return Reply(400, b"<Error><Code>BadDigest</Code></Error>")
        if "partNumber" in query:
            self.blocks[key, query["partNumber"]] = request.body
        elif request.headers.get("if-none-match") == "*" and key in self.objects:
            return Reply(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        else:
            self.objects[key] = request.body
        return Reply(200, headers={"ETag": f'"{hashlib.md5(request.body).hexdigest()}"'})

    def gcs_upload(self, request):
        """In one request, or in a resumable session of two."""
        if request.query["uploadType"] == "resumable" and request.method == "POST":
            about = json.loads(request.body)
            self.blocks[about["name"]] = about
            query = f"uploadType=resumable&name={quote(about['name'], safe='')}"
            return Reply(200, headers={"Location": f"{self.endpoint}{request.path}?{query}"})
        if request.method == "PUT":
            about, data = self.blocks.pop(request.query["name"]), request.body
        else:
            boundary = re.search('boundary="(.*)"', request.headers["content-type"])[1]
            parts = request.body.split(f"--{boundary}".encode())[1:3]
            about, data = (part.partition(b"\r\n\r\n")[2][:-2] for part in parts)
            about = json.loads(about)
        if about.get("crc32c") != crc32c(data):
            return Reply(400)
        with self.writing:
            if request.query.get("ifGenerationMatch") == "0" and about["name"] in self.objects:
                return Reply(412)
            self.objects[about["name"]] = data
            return as_json(self.gcs_item(about["name"]))

    def content(self, request, key):
        if key not in self.objects:
            return Reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
        data, headers = self.objects[key], {"ETag": f'"{self.tag(key)}"'}
        if request.headers.get("if-match", headers["ETag"]) != headers["ETag"]:
            return Reply(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", "")):
            start, stop = int(span[1]), min(len(data), int(span[2] or len(data)) + 1)
            if start >= len(data):
                return Reply(416, b"<Error><Code>InvalidRange</Code></Error>")
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            return Reply(206, data[start:stop], headers)
        return Reply(200, data, headers)

    def s3_list(self, request):
        query = request.query
        token, first = query.get("continuation-token"), query.get("start-after", "") + "\0"
        keys, following = self.page(request, query.get("prefix", ""), token, first)
        items = "".join(
            f"<Contents><Key>{quote_plus(key)}</Key><Size>{len(self.objects[key])}</Size>"
            f"<ETag>&quot;{self.tag(key)}&quot;</ETag></Contents>"
            for key in keys
        )
        more = f"<NextContinuationToken>{following}</NextContinuationToken>" if following else ""
        head = (
            f"<EncodingType>url</EncodingType><IsTruncated>{str(bool(more)).lower()}</IsTruncated>"
        )
        return Reply(200, f"<ListBucketResult>{head}{more}{items}</ListBucketResult>".encode())

    def gcs_item(self, key):
        return {
            "name": key,
            "size": str(len(self.objects[key])),
            "generation": self.generation(key),
        }

    def gcs_list(self, request):
        query = request.query
        keys, following = self.page(
            request, query.get("prefix", ""), query.get("pageToken"), query.get("startOffset", "")
        )
        page = {
            "items": list(map(self.gcs_item, keys)),
            "nextPageToken": following and str(following),
        }
        return as_json({name: value for name, value in page.items() if value})

    def gcs_about(self, request, key):
        if key not in self.objects:
            return Reply(404)
        if request.method == "DELETE":
            del self.objects[key]
            return Reply(204)
        return as_json(self.gcs_item(key))

    def gcs_content(self, request, key):
        if key not in self.objects:
            return Reply(404)
        if request.query.get("ifGenerationMatch", self.generation(key)) != self.generation(key):
            return Reply(412)
        reply = self.content(request, key)
        if key in self.gzip_encoded and "gzip" not in request.headers.get("accept-encoding", ""):
            reply = Reply(200, gzip.decompress(self.objects[key]))
        elif key in self.gzip_encoded:
            reply.headers["Content-Encoding"] = "gzip"
        reply.headers["x-goog-generation"] = self.generation(key)
        return reply

    def azure(self, request, container, key):
        if not is_signed_for_azure(request):
            return azure_error(403, "AuthenticationFailed")
        if container != "bucket":
            return azure_error(404, "ContainerNotFound")
        if request.query.get("comp") == "list":
            return self.azure_list(request)
        with self.writing:
            if request.method == "PUT":
                return self.azure_put(request, key)
            if key not in self.objects:
                return azure_error(404, "BlobNotFound")
            if request.method == "DELETE":
                del self.objects[key]
                return Reply(202)
            reply = self.content(request, key)
        reply.headers |= {"x-ms-meta-hdi_isfolder": "true"} if key in self.folders else {}
        return reply

    def azure_list(self, request):
        query = request.query
        with self.writing:
            keys, following = self.page(
                request, query.get("prefix", ""), query.get("marker"), query.get("startFrom", "")
            )
            items = "".join(
                f"<Blob><Name>{escape(key)}</Name><Properties><Etag>{self.tag(key)}</Etag>"
                f"<Content-Length>{len(self.objects[key])}</Content-Length>"
                "<BlobType>BlockBlob</BlobType></Properties><Metadata>"
                f"{'<hdi_isfolder>true</hdi_isfolder>' * (key in self.folders)}</Metadata></Blob>"
                for key in keys
            )
        page = f"<Blobs>{items}</Blobs><NextMarker>{following or ''}</NextMarker>"
        page = f"\ufeff<EnumerationResults>{page}</EnumerationResults>"
        return Reply(200, page.encode(), {"Content-Type": "application/xml"})

    def azure_put(self, request, key):
        data, step = request.body, request.query.get("comp")
        if step != "blocklist" and not has_right_checksum(request):
            return azure_error(400, "Md5Mismatch")
        if step == "block":
            self.blocks[request.query["blockid"]] = data
            return Reply(201)
        if step == "blocklist":
            data = b"".join(map(self.blocks.pop, re.findall("<Latest>(.*?)<", data.decode())))
        elif request.headers.get("x-ms-blob-type") != "BlockBlob":
            return azure_error(400, "MissingRequiredHeader")
        if request.headers.get("if-none-match") == "*" and key in self.objects:
            return azure_error(409, "BlobAlreadyExists")
        self.objects[key] = data
        return Reply(201, headers={"ETag": f'"{self.tag(key)}"'})

    def hub_revision(self, request):
        return as_json({"id": "owner/name", "sha": self.commit})

    def hub_item(self, key):
        data = self.objects[key]
        item = {
            "type": "file",
            "path": key,
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }
        large = {
            "lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        }
        return item | (large if key.endswith((".parquet", ".gz")) else {})

    def hub_tree(self, request, folder):
        keys, following = self.page(request, folder and f"{folder}/", request.query.get("cursor"))
        reply = as_json([{"type": "directory", "path": "x", "size": 0}, *map(self.hub_item, keys)])
        if following:
            address = f"{self.endpoint}{quote(request.path)}?recursive=true&cursor={following}"
            reply.headers["Link"] = f'<{address}>; rel="next"'
        return reply if keys else Reply(404, headers={"X-Error-Code": "EntryNotFound"})

    def hub_content(self, request, key):
        if key not in self.objects:
            return Reply(404, headers={"X-Error-Code": "EntryNotFound"})
        item, headers = self.hub_item(key), {"X-Repo-Commit": self.commit}
        if "lfs" not in item:
            reply = self.content(request, key)
            reply.headers |= headers | {"ETag": f'"{item["oid"]}"'}
            return reply
        headers |= {"X-Linked-ETag": f'"{item["lfs"]["oid"]}"', "X-Linked-Size": item["size"]}
        # Another name for this server stands for the Hub's delivery network.
        host = self.endpoint.replace("127.0.0.1", "localhost")
        elsewhere = f"{host}/cdn/{quote(key)}?Signature=signed-1234"
        return Reply(302, headers=headers | {"Location": elsewhere})


def azure_error(status, code):
    return Reply(status, headers={"x-ms-error-code": code})


def crc32c(data):
    return base64.b64encode(google_crc32c.Checksum(data).digest()).decode()


def has_right_checksum(request):
    """An upload with no checksum fails too."""
    md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
    given = request.headers.get("content-md5") or request.headers.get("x-goog-hash")
    return given in (md5, f"crc32c={crc32c(request.body)}")


def azure_signature(text):
    proof = hmac.digest(base64.b64decode(AZURE_KEY), text.encode(), "sha256")
    return base64.b64encode(proof).decode()


def is_signed_for_azure(request):
    """With the shared key, a SAS for reading, the token `granted` or the signature `granted`."""
    if (query := request.query).get("sp") == "r" and request.method == "GET":
        query = query | {"path": "/blob/account/" + request.path.split("/")[2]}
        fields = "sp st se path si sip spr sv sr snapshot ses rscc rscd rsce rscl rsct"
        return query["sig"] == azure_signature("\n".join(query.get(n, "") for n in fields.split()))
    headers = {k: v for k, v in request.headers.items() if (k, v) != ("content-length", "0")}
    fixed = "content-encoding content-language content-length content-md5 content-type date"
    fixed += " if-modified-since if-match if-none-match if-unmodified-since range"
    text = "".join(f"{headers.get(name, '')}\n" for name in fixed.split())
    text += "".join(f"{k}:{headers[k]}\n" for k in sorted(headers) if k.startswith("x-ms-"))
    text += f"/account{quote(request.path)}"
    text += "".join(f"\n{k}:{request.query[k]}" for k in sorted(request.query))
    proof = azure_signature(f"{request.method}\n{text}")
    logins = (f"SharedKey account:{proof}", "Bearer granted")
    return headers.get("authorization") in logins or request.query.get("sig") == "granted"


def as_json(value):
    return Reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        parts, headers = urlsplit(self.path), {k.lower(): v for k, v in self.headers.items()}
        query = {name: values[0] for name, values in parse_qs(parts.query, True).items()}
        body = self.server.receive(self.rfile, int(headers.get("content-length", 0)))
        request = Request(
            self.command, unquote(parts.path), query, headers, body, self.client_address[1]
        )
        reply = self.server.answer(request)
        reply = self.server.meddle(request, reply) or reply
        sent = b"" if self.command == "HEAD" else reply.body[: reply.cut]
        is_content = reply.status < 300 and reply.headers.get("Content-Type") is None
        request.sent = len(sent) * is_content
        self.server.requests.append(request)
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)
        self.close_connection = reply.cut is not None

    do_DELETE = do_HEAD = do_POST = do_PUT = do_GET
