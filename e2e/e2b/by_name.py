"""A program that knows only E2B_DOMAIN and E2B_API_KEY, for test_network.py."""

import httpx
from e2b_code_interpreter import Sandbox

with Sandbox.create() as sandbox:
    print(sandbox.sandbox_domain, sandbox.run_code("6 * 7").text)
    sandbox.files.write("a.txt", "written")
    sandbox.commands.run("python3 -m http.server 8000", background=True)
    sandbox.commands.run("until curl -s localhost:8000; do sleep 0.05; done")
    token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
    web = httpx.Client(timeout=60)
    print(web.get(f"https://{sandbox.get_host(8000)}/a.txt", headers=token).text)
    print(web.get(sandbox.download_url("a.txt")).text)
