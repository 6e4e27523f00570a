"""`delaying_proxy.py PORT TARGET_PORT SECONDS` holds back what each client sends, on loopback."""

import asyncio
import contextlib
import sys


async def pass_on(reader, writer, delay):
    with contextlib.suppress(ConnectionError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            if delay:
                await asyncio.sleep(delay)
            writer.write(data)
            await writer.drain()


async def serve(port, target, delay):
    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(
            pass_on(from_client, to_server, delay), pass_on(from_server, to_client, 0)
        )

    await (await asyncio.start_server(connect, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
