import ctypes
import os
import socket
import subprocess
import sys
import time

print("at import")
calls = 0


def fail():
    raise KeyError("lost")


def act(how: str = "", port: int = 0):
    global calls
    calls += 1
    if how == "noise":
        print('{"result": 0}\n' * 20000, end="no newline")
        ctypes.CDLL(None).write(1, b"from C\n", 7)
        subprocess.run(["sh", "-c", "echo child; cat"], check=True)
        if os.fork() == 0:
            return -1
        os.wait()
    elif how == "input":
        input("name? ")
    elif how == "raise":
        print("before the fall")
        fail()
    elif how == "exit":
        sys.exit(3)
    elif how == "vanish":
        os._exit(0)
    elif how == "crash":
        ctypes.string_at(0)
    elif how == "hang":
        open(os.path.join(os.environ.get("MITTEN_WORKSPACE", "/tmp"), "hanging"), "w").close()
        time.sleep(3600)
    elif how == "memory":
        hoard = []
        while True:
            hoard.append(b"x" * (8 << 20))
    elif how == "huge":
        return "x" * (17 << 20)
    elif how == "scribble":
        for fd in range(3, 10):
            try:
                os.close(fd)
            except OSError:
                pass
    elif how == "connect":
        socket.create_connection(("localhost", port)).close()
    return calls
