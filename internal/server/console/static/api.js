// A client of mitten.v1.MittenService, in Connect's JSON protocol.

const service = "mitten.v1.MittenService/";
const endOfStream = 2;
const patience = 120_000;

let token = "";
let onRefused = () => {};

/** Sends secret with each later request, and calls refused once the server stops taking it. */
export function useToken(secret, refused = () => {}) {
  token = secret;
  onRefused = refused;
}

function failure({ code = "unknown", message = code }) {
  if (code === "unauthenticated") onRefused(message);
  return Object.assign(new Error(message), { code });
}

/** The error of a request that got no reply of the server's, and so may have had its effect. */
const lost = (message) => Object.assign(new Error(message), { lost: true });
const unreachable = () => lost("the server does not answer");

async function post(path, type, body, signal) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": type, "Connect-Protocol-Version": "1" };
  const response = await fetch(path, { method: "POST", headers, body, signal, redirect: "error" }).catch(() => {
    throw unreachable();
  });
  if (!response.ok) {
    // What is not JSON comes from a proxy.
    throw await response.json().then(failure, () => lost(`the server answered with status ${response.status}`));
  }
  return response;
}

export const call = (method, request = {}) => postJSON(service + method, request);

export async function postJSON(path, request) {
  const response = await post(path, "application/json", JSON.stringify(request), AbortSignal.timeout(patience));
  return response.json().catch(() => {
    throw unreachable();
  });
}

/** Yields the messages of a server stream. Each comes after a byte of flags and four of length. */
export async function* stream(method, request, signal) {
  const payload = new TextEncoder().encode(JSON.stringify(request));
  const body = new Uint8Array(5 + payload.length);
  new DataView(body.buffer).setUint32(1, payload.length);
  body.set(payload, 5);
  const reader = (await post(service + method, "application/connect+json", body, signal)).body.getReader();

  let rest = new Uint8Array();
  async function read(size) {
    const bytes = new Uint8Array(size);
    for (let have = 0; have < size; ) {
      if (rest.length === 0) rest = (await reader.read().catch(() => ({}))).value;
      if (!rest) throw unreachable();
      const part = rest.subarray(0, size - have);
      bytes.set(part, have);
      have += part.length;
      rest = rest.subarray(part.length);
    }
    return bytes;
  }

  try {
    for (;;) {
      const head = new DataView((await read(5)).buffer);
      const message = JSON.parse(new TextDecoder().decode(await read(head.getUint32(1))));
      if (head.getUint8(0) & endOfStream) {
        if (message.error) throw failure(message.error);
        return;
      }
      yield message;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
