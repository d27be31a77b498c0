// A program that knows only E2B_DOMAIN and E2B_API_KEY, for test_network.py.
import dns from "node:dns";

import { interpreter } from "./sdk.mjs";

// In place of wildcard DNS.
const lookup = dns.lookup;
dns.lookup = (_name, ...rest) => lookup("127.0.0.1", ...rest);

const sandbox = await interpreter.Sandbox.create();
console.log(sandbox.sandboxDomain, (await sandbox.runCode("6 * 7")).text);
await sandbox.files.write("a.txt", "written");
const server = await sandbox.commands.run("python3 -m http.server 8000", { background: true });
await server.disconnect();
await sandbox.commands.run("until curl -s localhost:8000; do sleep 0.05; done");
const headers = { "E2B-Traffic-Access-Token": sandbox.trafficAccessToken };
console.log(await (await fetch(`https://${sandbox.getHost(8000)}/a.txt`, { headers })).text());
console.log(await (await fetch(await sandbox.downloadUrl("a.txt"))).text());
await sandbox.kill();
