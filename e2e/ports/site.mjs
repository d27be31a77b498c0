// A dev server in small: a page, a module at the path that it is told, and a WebSocket that greets. It allows every origin, as many do.

import { createHash } from "node:crypto";
import { createServer } from "node:http";

const { OWNER: owner, MODULE: module } = process.env;

const server = createServer((request, response) => {
  response.setHeader("Access-Control-Allow-Origin", request.headers.origin ?? "*");
  response.setHeader("Access-Control-Allow-Credentials", "true");
  if (request.url === "/assets/x.js") {
    response.setHeader("Content-Type", "text/javascript");
    response.end(`const socket = new WebSocket(new URL("socket", location).href.replace("http", "ws"));
      socket.onmessage = ({ data }) => (document.body.textContent = data);`);
  } else {
    response.setHeader("Content-Type", "text/html");
    response.end(`<!doctype html><title>${owner}</title><script type="module" src="${module}"></script><body>`);
  }
});

server.on("upgrade", (request, socket) => {
  const accept = createHash("sha1").update(`${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest("base64");
  const greeting = Buffer.from(`hello from ${owner}`);
  socket.on("error", () => {});
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.write(Buffer.concat([Buffer.from([0x81, greeting.length]), greeting]));
});

server.listen(3000, "localhost", () => console.log("ready"));
