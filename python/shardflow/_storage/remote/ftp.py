"""fsspec's file system for FTP, mended where it hangs or fails on common servers."""

from typing import Any

from fsspec.implementations.ftp import FTPFileSystem


class FtpFileSystem(FTPFileSystem):  # type: ignore[misc]
    def cat_file(self, path: str, start: int, end: int) -> bytes:
        """fsspec ends a range with ABOR, and waits for a reply that some servers never send."""
        self.ftp.voidcmd("TYPE I")
        with (
            self.ftp.transfercmd(f"RETR {path}", start or None) as line,
            line.makefile("rb") as file,
        ):
            data: bytes = file.read(end - start + 1)
        if len(data) <= end - start:
            self.ftp.voidresp()
        else:
            self.ftp.close()
            self._connect()
        return data[: end - start]

    def put_file(self, local: str, path: str, **_: Any) -> None:
        """fsspec sends a file in pieces, which a server that cannot resume an upload refuses."""
        with open(local, "rb") as file:
            self.ftp.storbinary(f"STOR {path}", file, self.blocksize)

    def __del__(self) -> None:
        # At exit, the modules that closing needs may be gone already.
        try:  # noqa: SIM105
            self.ftp.close()
        except Exception:
            pass
