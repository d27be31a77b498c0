"""Prepares an image once, then runs 100 rollouts from that state.

usage: python rollouts.py debian:12 package.deb
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mitten import Client, Session


def run(session: Session, *command: str) -> str:
    done = session.exec(command)
    if done.exit_code != 0:
        raise RuntimeError(done.stderr.decode())
    return done.stdout.decode()


image, package = sys.argv[1:]
with Client.local() as client:
    with client.session(image=image) as session:
        session.upload("/tmp/package.deb", Path(package).read_bytes())
        print(run(session, "dpkg", "-i", "/tmp/package.deb"), end="")
        ready = session.checkpoint()

    def rollout(number: int) -> str:
        with client.session(checkpoint=ready) as session:
            run(session, "sh", "-c", f"echo {number} >> /usr/share/rollouts")
            return run(session, "cat", "/usr/share/rollouts")

    try:
        with ThreadPoolExecutor(16) as pool:
            seen = list(pool.map(rollout, range(100)))
    finally:
        client.delete_checkpoint(ready)

alone = sum(text == f"{number}\n" for number, text in enumerate(seen))
print(f"{alone} of {len(seen)} rollouts saw only their own change")
sys.exit(alone != len(seen))
