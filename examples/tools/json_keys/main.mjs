import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { json } from "node:stream/consumers";

const { path } = await json(process.stdin);
// The path needs no check here: the sandbox holds only what tool.yaml grants.
const text = await readFile(resolve(process.env.MITTEN_WORKSPACE, path), "utf8");
console.log(JSON.stringify({ keys: Object.keys(JSON.parse(text)) }));
