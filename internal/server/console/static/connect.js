// How to connect an agent to this server.

import { fill, h } from "./dom.js";
import { block } from "./text.js";

/** Returns { element, update }. Call update when the server may have another state folder. */
export function connectCard(me) {
  const body = h("div.body");
  const element = h("details.card.connect", h("summary", h("h2", "Connect an agent")), body);
  // Taken from this page's own address, which holds behind a proxy too.
  const address = new URL(".", location).href;
  const entry = `{"mcpServers": {"mitten": {"type": "http", "url": "${address}mcp", "headers": {"Authorization": "Bearer TOKEN"}}}}`;
  const python = `from mitten import Client\n\nwith Client("${location.origin}", token="TOKEN") as client, client.session() as session:\n    print(session.call("system:shell", {"command": "pwd"}).text)`;
  const snippet = (name, text) => block(name, text, { numbered: false });

  function update() {
    fill(body,
      h("p", "This server is at ", h("code", address), ". Each agent needs a token of its own, which cannot approve its calls."),
      me.tokenCommand ? snippet("1. Make a token, on the server's machine", me.tokenCommand) : h("p", "Ask the server's operator for one."),
      snippet("2. Put it in an MCP client's config, in place of TOKEN", entry),
      snippet("Or use it from Python", python));
  }

  update();
  return { element, update };
}
