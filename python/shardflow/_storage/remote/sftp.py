"""fsspec's file system for SFTP, with a timeout, and with reads that do not wait for each other."""

import socket
from typing import Any

from fsspec.implementations.sftp import SFTPFileSystem

from shardflow._storage.remote.http import READ_TIMEOUT_SECONDS


class SftpFileSystem(SFTPFileSystem):  # type: ignore[misc]
    def __init__(self, host: str, **options: Any) -> None:
        super().__init__(host, **options)
        channel = self.ftp.get_channel()
        channel.settimeout(READ_TIMEOUT_SECONDS)
        # Otherwise a small request waits 40 ms for the last one's acknowledgement.
        if isinstance(line := channel.get_transport().sock, socket.socket):
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        with self.ftp.open(path, "rb") as file:
            return b"".join(file.readv([(start, end - start)]))
